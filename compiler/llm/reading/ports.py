"""The inputs and outputs by which exporters hand a decoder its tokens and its cache."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from compiler.errors import CompileError, quoted
from compiler.importers.source import SourceModel, SourceTensor

TOKENS, MASK, POSITIONS, USES_CACHE = "input_ids", "attention_mask", "position_ids", "use_cache_branch"
HOW_TO_EXPORT = "Export it with `optimum-cli export onnx --task text-generation-with-past`."


@dataclass(frozen=True)
class Ports:
    dtypes: Mapping[str, np.dtype]
    """Of every input."""
    past: tuple[str, ...]
    empty_shape: tuple[int, ...]
    """Of each tensor of an empty cache: [1, heads, 0, head size], after a 2 if keys and values are stacked."""
    logits: str
    present: tuple[str, ...]

    @property
    def layers(self) -> int:
        return len(self.past) * math.prod(self.empty_shape[:-4]) // 2

    def feed(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs for a text that starts at position 0."""
        ids = tokens[None]
        known = {TOKENS: ids, MASK: np.ones_like(ids), POSITIONS: np.arange(ids.size)[None], USES_CACHE: np.zeros(1)}
        return {name: known.get(name, np.zeros(self.empty_shape)).astype(dtype) for name, dtype in self.dtypes.items()}


def find_ports(source: SourceModel, fixed: Mapping[str, int]) -> Ports:
    """`fixed` gives sizes by name, for an export that leaves the size of its heads open."""
    names = [x.name for x in source.inputs]
    past = [x for x in source.inputs if x.name.startswith("past")]
    if TOKENS not in names or not past or len(source.outputs) != len(past) + 1:
        raise CompileError(
            f'context_length is for a decoder that takes "{TOKENS}" and a key-value cache, and returns logits and that '
            f"cache. This model takes {quoted(names)}. {HOW_TO_EXPORT}"
        )
    known = {TOKENS, MASK, POSITIONS, USES_CACHE, *(x.name for x in past)}
    if others := [name for name in names if name not in known]:
        raise CompileError(
            f"The decoder also takes {quoted(others)}. Only models that continue a text from its tokens alone are "
            "supported, so none that attends to an encoder."
        )
    shapes = {_empty_shape(x, fixed) for x in past}
    if len(shapes) > 1:
        raise CompileError("The decoder's layers have caches of different shapes, which is not supported.")
    logits, *present = sorted((y.name for y in source.outputs), key=lambda name: name != "logits")
    dtypes = {x.name: x.dtype for x in source.inputs}
    return Ports(dtypes, tuple(x.name for x in past), shapes.pop(), logits, tuple(present))


def _empty_shape(x: SourceTensor, fixed: Mapping[str, int]) -> tuple[int, ...]:
    match [fixed.get(d, d) if isinstance(d, str) else d for d in x.shape or ()]:
        case [_, int(heads), _, int(size)]:
            return 1, heads, 0, size
        case [2, _, int(heads), _, int(size)]:
            return 2, 1, heads, 0, size
    raise CompileError(
        f'The cache input "{x.name}" has the shape {list(x.shape or ())}, where [batch, heads, length, head size] is '
        "expected. If the heads or their size are open, fix them with shape_bucket_fix_var_map."
    )
