"""The float model's logits, to measure the kmodel against."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32
from compiler.llm.decoder import Decoder, Linear, Passage, normalise, run_block
from compiler.llm.reading.tracing import Traced
from compiler.llm.runtime import Runtime, RuntimeFailure
from compiler.verdict.reference import CAUSE_LENGTH, RUNTIME_NAMES

MAX_RUNTIME_WEIGHTS = 300_000_000
"""ONNX Runtime holds all weights at once, and widens those of 16 bits. A larger model runs a block at a time."""
BY_BLOCKS = "the model's own weights in float"


class Reference(NamedTuple):
    name: str
    logits: np.ndarray
    """[tokens, vocabulary], of one passage after another."""
    warnings: list[str]


def reference(traced: Traced, decoder: Decoder, passages: Sequence[Passage]) -> Reference:
    ports, warnings = traced.ports, []
    if sum(math.prod(tensor.dims) for tensor in traced.skeleton.large.values()) <= MAX_RUNTIME_WEIGHTS:
        try:
            with Runtime(traced.skeleton.path, list(ports.dtypes), [ports.logits]) as run:
                logits = [run(list(ports.feed(x).values()))[0].reshape(len(x.tokens), -1) for x in passages]
            return Reference(RUNTIME_NAMES["onnx"], np.concatenate(logits, dtype=F32), [])
        except RuntimeFailure as failure:
            cause = " ".join(str(failure).split())[:CAUSE_LENGTH].rstrip(".")
            warnings.append(
                f"ONNX Runtime could not run the model, so the kmodel was compared with {BY_BLOCKS}. A fault in "
                f"reading the model would not show. The cause: {cause}."
            )
    return Reference(BY_BLOCKS, _by_blocks(decoder, passages), warnings)


def _by_blocks(decoder: Decoder, passages: Sequence[Passage]) -> np.ndarray:
    def project(linear: Linear, x: np.ndarray) -> np.ndarray:
        return x @ linear.read() + linear.bias

    streams = decoder.embed(passages)
    for block in decoder.blocks:
        streams = [
            run_block(decoder, block, x, p.heard, project).stream for x, p in zip(streams, passages, strict=True)
        ]
    return project(decoder.head, normalise(np.concatenate(streams), decoder.final_norm, decoder.architecture))
