"""Writes docs/ops.md from the importers' tables: `python -m compiler.importers.op_table > docs/ops.md`."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable

from compiler.importers import files, supported_ops
from compiler.importers.onnx import algebra, definitions, linear, model, packed_weights, scope
from compiler.ir.ops.build import MAX_TENSOR_BYTES

_ONNX_CONDITIONS = {
    "Compress": "The condition is constant.",
    "NonZero": "The mask is constant, or serves `y[mask] = f(x[mask])` with an `f` that treats each row by itself.",
    "Bernoulli, Random ops": "Not inside a loop, branch or function. Each becomes [an input](cuts.md#random-ops).",
    "DequantizePacked": f"The formats {', '.join(packed_weights.GGUF_FORMATS)}.",
    "TfIdfVectorizer": "On token numbers, with a fixed length.",
    "com.microsoft.Attention, MultiHeadAttention": "As written for the CPU: no shared cache buffer, packed operands or "
    "`do_rotary`.",
    "Det": f"Matrices of up to {linear.MAX_DETERMINANT}x{linear.MAX_DETERMINANT}.",
    "AveragePool": "Not with all of dilations, `ceil_mode` and `count_include_pad`, if a window is cut short.",
    "BatchNormalization, Dropout": "Evaluation mode.",
    "BitCast": "Between integer types, or those of 32 bits and float32. A NaN loses its payload.",
    "If": "Where the condition depends on the data, both branches run, and must give the same shapes.",
    "Loop, Scan": "Unrolled, so the trip count is constant. A Loop without scan outputs may end early on the data.",
    "LSTM, GRU, RNN": "An open time axis needs an LSTM or GRU with the usual activations and no peepholes, clip or "
    "`sequence_lens`.",
    "RoiAlign": "`sampling_ratio` is above 0.",
    "Sequence ops": "Lengths and positions are constant, and no sequence is an input or output of the model.",
}
_TFLITE_CONDITIONS = {
    "WHILE": "Unrolled, so the number of rounds is constant.",
    "TensorList ops": "Lengths and positions are constant. LiteRT cannot run them, so the kmodel is compared with the "
    "imported graph.",
    "MaxPoolingWithArgmax2D, MaxUnpooling2D": "The places are found and used on the CPU. Unpooling takes a stride "
    "equal to its window.",
    "RANDOM_STANDARD_NORMAL, RANDOM_UNIFORM": "Each becomes a further input. Not in a loop or branch.",
}


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(names), 120)


def _rows(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"| {left} | {right} |" for left, right in pairs)


def render() -> str:
    ops = supported_ops()
    refused = defaultdict(list)
    for op, reason in scope.REFUSALS.items():
        refused[reason.capitalize() + "."].append(op)
    return f"""# Models and ops

<!-- Written by `python -m compiler.importers.op_table > docs/ops.md`. -->

`kpuforge inspect MODEL` lists the nodes that cannot be compiled, and how to [cut the model](cuts.md) around them.
An op on this page compiles; the report says whether it runs on the KPU or the CPU.
`compiler/targets/k230/ops/` has a file for each kind that the KPU runs.

A shape, axis, pad or count may follow from constants and input shapes, but not from the data. Floats of every width
are computed as float32. Float16 inputs and outputs keep their type; float64 and bfloat16 ones become float32.

## Files

The format is told by content. A zip may hold one model with its external data. External data must lie in the model's
folder or below it. A link there may lead into a cache's `blobs` folder, as in Hugging Face's, or to the folder that the
model's own link leads to.

| Limit | Value |
| --- | --- |
| Model file, or a zip unpacked | {(files.MAX_MODEL_BYTES + 1) >> 30} GiB |
| Files in a zip | {files.MAX_ZIP_ENTRIES:,} |
| One tensor | {MAX_TENSOR_BYTES >> 20} MiB |
| A constant that an ONNX node makes from much smaller ones | {scope.MAX_NEW_CONSTANT_BYTES >> 21} MiB |
| Turns of one loop, or unrolled time steps | {algebra.MAX_STEPS:,} |
| Nodes unrolled from loops and functions | {scope.MAX_UNROLLED_NODES:,} |
| Nesting of subgraphs and functions | {scope.MAX_NESTING} |

## ONNX

Opsets 7 to {model.NEWEST_OPSET}, and local functions. {len(ops["onnx"])} ops:

{_listed(ops["onnx"])}

These are built from their definitions in the installed `onnx` package, which must know them:

{_listed(definitions.OPS)}

| Op | Condition |
| --- | --- |
{_rows(_ONNX_CONDITIONS.items())}

| Refused | Why |
| --- | --- |
{_rows((", ".join(names), reason) for reason, names in refused.items())}

QDQ and QLinear models keep their own scales. A model with only its weights quantised, or one from ONNX Runtime's
`quantize_dynamic`, is taken as a float model. A model that ONNX Runtime's optimiser saved compiles, unless it holds ops
of `com.microsoft.nchwc`, which suit one processor: save it at the level `ORT_ENABLE_EXTENDED`.

## TFLite

{len(ops["tflite"])} ops:

{_listed(ops["tflite"])}

Of several signatures, `serving_default` is compiled, or the one that `signature` names. Variables become
[state](preprocessing.md#state). A file that Vela, `edgetpu_compiler` or `neutron-converter` has compiled is refused.

| Op | Condition |
| --- | --- |
{_rows(_TFLITE_CONDITIONS.items())}
"""


if __name__ == "__main__":
    print(render(), end="")
