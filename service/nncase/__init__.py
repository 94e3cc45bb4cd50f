"""The classes of nncase 2's Python interface. Users reach them as `kpuforge.nncase`."""

from service.nncase.compiling import Compiler, check_target
from service.nncase.options import (
    CalibMethod,
    CompileOptions,
    ImportOptions,
    ModelQuantMode,
    PTQTensorOptions,
    ShapeBucketOptions,
)
from service.nncase.running import GraphEvaluator, Simulator
from service.nncase.tensors import RuntimeTensor, TensorDesc

__all__ = [
    "CalibMethod",
    "CompileOptions",
    "Compiler",
    "GraphEvaluator",
    "ImportOptions",
    "ModelQuantMode",
    "PTQTensorOptions",
    "RuntimeTensor",
    "ShapeBucketOptions",
    "Simulator",
    "TensorDesc",
    "check_target",
]
