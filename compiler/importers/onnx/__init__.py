"""The ONNX importer. Each module of builders fills one table from ONNX's op names to small graphs of our ops."""

from compiler.importers.onnx import (  # noqa: F401
    attention,
    bitwise,
    control,
    convolution,
    definitions,
    elementwise,
    indexing,
    layout,
    linear,
    n_grams,
    normalisation,
    ort_attention,
    ort_fused,
    ort_quantised,
    packed_weights,
    pooling,
    quantisation,
    randomness,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    spectral,
)
from compiler.importers.onnx.call import BUILDERS
from compiler.importers.onnx.model import read_onnx

__all__ = ["op_names", "read_onnx"]


def op_names() -> list[str]:
    return sorted({*BUILDERS, *definitions.OPS})
