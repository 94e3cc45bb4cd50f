"""The inputs and outputs by which exporters hand a decoder its tokens and its cache."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler.errors import CompileError, quoted
from compiler.importers.source import SourceModel, SourceTensor
from compiler.llm.decoder import Passage
from compiler.llm.reading.skeleton import read_skeleton

TOKENS, MASK, POSITIONS, USES_CACHE = "input_ids", "attention_mask", "position_ids", "use_cache_branch"
HEARD = "encoder_hidden_states"
DECODER_FILE, ENCODER_FILE = "decoder_model.onnx", "encoder_model.onnx"
HOW_TO_EXPORT = (
    "Export it with `optimum-cli export onnx --task text-generation-with-past`. "
    f"Of Whisper's export, give {DECODER_FILE}."
)


class Encoder(NamedTuple):
    """The model of speech whose output a decoder attends to."""

    path: Path
    input: str
    shape: tuple[int, int]
    """Of its spectrogram: bands and columns."""
    output: str
    output_shape: tuple[int, int]
    """Frames and channels."""


@dataclass(frozen=True)
class Ports:
    dtypes: Mapping[str, np.dtype]
    """Of every input."""
    empty_shape: tuple[int, ...]
    """Of each tensor of an empty cache: [1, heads, 0, head size], after a 2 if keys and values are stacked."""
    logits: str
    present: tuple[str, ...]
    encoder: Encoder | None

    @property
    def layers(self) -> int:
        return len(self.present) * math.prod(self.empty_shape[:-4]) // 2

    def feed(self, passage: Passage) -> dict[str, np.ndarray]:
        """The inputs for a text that starts at position 0."""
        ids = passage.tokens[None]
        known = {TOKENS: ids, MASK: np.ones_like(ids), POSITIONS: np.arange(ids.size)[None], USES_CACHE: np.zeros(1)}
        known |= {} if passage.heard is None else {HEARD: passage.heard[None]}
        return {name: known.get(name, np.zeros(self.empty_shape)).astype(dtype) for name, dtype in self.dtypes.items()}


def find_ports(source: SourceModel, path: Path, fixed: Mapping[str, int]) -> Ports:
    """`fixed` gives sizes by name, for an export that leaves the size of its heads open."""
    names, dtypes = [x.name for x in source.inputs], {x.name: x.dtype for x in source.inputs}
    logits, *present = sorted(source.outputs, key=lambda y: y.name != "logits")
    if sorted(names) == [HEARD, TOKENS] and (present := [y for y in present if ".decoder." in y.name]):
        return Ports(dtypes, _cache_shape(present, fixed), logits.name, tuple(y.name for y in present), _encoder(path))
    past = [x for x in source.inputs if x.name.startswith("past")]
    if TOKENS not in names or not past or len(present) != len(past):
        raise CompileError(
            f'context_length is for a decoder that takes "{TOKENS}" and a key-value cache, and returns logits and that '
            f"cache. This model takes {quoted(names)}. {HOW_TO_EXPORT}"
        )
    known = {TOKENS, MASK, POSITIONS, USES_CACHE, *(x.name for x in past)}
    if others := [name for name in names if name not in known]:
        raise CompileError(f"The decoder also takes {quoted(others)}, which is not supported. {HOW_TO_EXPORT}")
    return Ports(dtypes, _cache_shape(past, fixed), logits.name, tuple(y.name for y in present), None)


def _cache_shape(tensors: Sequence[SourceTensor], fixed: Mapping[str, int]) -> tuple[int, ...]:
    shapes = {_empty_shape(x, fixed) for x in tensors}
    if len(shapes) > 1:
        raise CompileError("The decoder's layers have caches of different shapes, which is not supported.")
    return shapes.pop()


def _empty_shape(x: SourceTensor, fixed: Mapping[str, int]) -> tuple[int, ...]:
    match [fixed.get(d, d) if isinstance(d, str) else d for d in x.shape or ()]:
        case [_, int(heads), _, int(size)]:
            return 1, heads, 0, size
        case [2, _, int(heads), _, int(size)]:
            return 2, 1, heads, 0, size
    raise CompileError(
        f'The cache "{x.name}" has the shape {list(x.shape or ())}, where [batch, heads, length, head size] is '
        "expected. If the heads or their size are open, fix them with shape_bucket_fix_var_map."
    )


def _encoder(decoder: Path) -> Encoder:
    if not (path := decoder.with_name(ENCODER_FILE)).is_file():
        raise CompileError(f"The decoder attends to an encoder. Keep {ENCODER_FILE} beside it, or put both in one zip.")
    graph = read_skeleton(path).model.graph
    ports = [(x.name, *(d.dim_value for d in x.type.tensor_type.shape.dim[1:])) for x in (*graph.input, *graph.output)]
    match ports:
        case [(x, bands, columns), (y, frames, width), *_] if (
            len(graph.input) == 1 and 0 < frames <= columns <= 1 << 14
        ):
            if 0 < bands <= 1 << 10 and 0 < width <= 1 << 14:
                return Encoder(path, x, (bands, columns), y, (frames, width))
    raise CompileError(f"{ENCODER_FILE} does not turn one spectrogram of a fixed size into frames, as Whisper's does.")
