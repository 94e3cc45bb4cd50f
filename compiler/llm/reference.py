"""The float model's logits, to measure the kmodel against."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32
from compiler.llm.decoder import Decoder, Linear, normalise, run_block
from compiler.llm.reading.tracing import Traced
from compiler.verdict.reference import CAUSE_LENGTH, RUNTIME_NAMES, RuntimeFailure, ask, start_runtime

MAX_RUNTIME_WEIGHTS = 300_000_000
"""ONNX Runtime holds all weights at once, and widens those of 16 bits. A larger model runs a block at a time."""
BY_BLOCKS = "the model's own weights in float, a block at a time"


class Reference(NamedTuple):
    name: str
    logits: np.ndarray
    """[windows, tokens, vocabulary]."""
    warnings: list[str]


def reference(traced: Traced, decoder: Decoder, windows: np.ndarray) -> Reference:
    warnings = []
    if sum(math.prod(tensor.dims) for tensor in traced.skeleton.large.values()) <= MAX_RUNTIME_WEIGHTS:
        try:
            return Reference(RUNTIME_NAMES["onnx"], _on_onnx_runtime(traced, windows), [])
        except RuntimeFailure as failure:
            cause = " ".join(str(failure).split())[:CAUSE_LENGTH].rstrip(".")
            warnings.append(
                f"ONNX Runtime could not run the model, so the kmodel was compared with {BY_BLOCKS}. A fault in "
                f"reading the model would not show. The cause: {cause}."
            )
    return Reference(BY_BLOCKS, _by_blocks(decoder, windows), warnings)


def _on_onnx_runtime(traced: Traced, windows: np.ndarray) -> np.ndarray:
    ports, logits = traced.ports, []
    opening = [("onnx", str(traced.skeleton.path), list(ports.dtypes), [ports.logits])]
    with start_runtime() as child:
        try:
            for tokens in windows:
                answer, opening = ask(child, [*opening, list(ports.feed(tokens).values())]), []
                if isinstance(answer, str):
                    raise RuntimeFailure(answer)
                logits.append(answer[0].reshape(len(tokens), -1))
        finally:
            child.kill()
    return np.stack(logits).astype(F32, copy=False)


def _by_blocks(decoder: Decoder, windows: np.ndarray) -> np.ndarray:
    def project(linear: Linear, x: np.ndarray) -> np.ndarray:
        return x @ linear.read() + linear.bias

    streams = decoder.embed(windows)
    for block in decoder.blocks:
        streams = np.stack([run_block(decoder, block, x, project).stream for x in streams])
    return project(decoder.head, normalise(streams, decoder.final_norm, decoder.architecture))
