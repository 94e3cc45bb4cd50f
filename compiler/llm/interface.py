"""What a caller must know of a language model's kmodel. It is the file's last bytes, so any program finds it.

The caller looks the embeddings up, in the kmodel's own file. Inside it, only the CPU code could, and on a board the
runtime copies a constant of that code each time that the KPU is to read it. So a tied table would be either stored
twice or copied for every token.
"""

from __future__ import annotations

from struct import Struct
from typing import NamedTuple

import numpy as np

from compiler.errors import CompileError
from compiler.ir.types import U8

SECTION, MAGIC, VERSION = ".language", b"KFLM", 1
MAX_END_TOKENS = 8
MAX_CACHE_BYTES = 2 << 30
INPUTS, OUTPUTS = ("embeddings", "position", "cache", "heard", "heard_cache"), ("logits", "rows")
_LAYOUT = Struct(f"<2Q7I{MAX_END_TOKENS}i4s")
"""The fields below in order, but with the version after `frames`; -1 for each unused end token; the magic."""


class Language(NamedTuple):
    """What the kmodel carries for its caller's sake alone."""

    end_tokens: tuple[int, ...]
    tokenizer: bytes


class Interface(NamedTuple):
    records_offset: int
    """Where the embeddings start in the file: one record for each token."""
    tokenizer_offset: int
    record_bytes: int
    vocabulary: int
    context: int
    block: int
    """The most tokens in one run."""
    row_bytes: int
    """Of the cache, for each token."""
    frames: int
    """Of the encoder's output that it attends to; 0 for a model of text alone."""
    end_tokens: tuple[int, ...]

    def to_bytes(self) -> bytes:
        ends = (*self.end_tokens, *[-1] * MAX_END_TOKENS)[:MAX_END_TOKENS]
        return _LAYOUT.pack(*self[:-1], VERSION, *ends, MAGIC)

    def records(self, kmodel: bytes) -> np.ndarray:
        return np.ndarray((self.vocabulary, self.record_bytes), U8, kmodel, self.records_offset)


def read_interface(kmodel: bytes) -> Interface:
    """Raises CompileError."""
    if len(kmodel) < _LAYOUT.size or not kmodel.endswith(MAGIC):
        raise CompileError("This is not a language model's kmodel, or it is cut short. Compile one with --preset llm.")
    fields = _LAYOUT.unpack(kmodel[-_LAYOUT.size :])
    interface = Interface._make([*fields[:8], tuple(token for token in fields[9:-1] if token >= 0)])
    if fields[8] != VERSION:
        raise CompileError("This language model was compiled by a later kpuforge. Upgrade, or compile it again.")
    if not all(fields[:7]) or interface.records_offset + interface.vocabulary * interface.record_bytes > len(kmodel):
        raise CompileError("The kmodel is damaged: its embeddings lie outside it. Copy or compile it again.")
    if max(interface.context, interface.frames) * interface.row_bytes > MAX_CACHE_BYTES:
        raise CompileError("The kmodel is damaged: its cache is larger than a K230's memory. Copy or compile it again.")
    return interface
