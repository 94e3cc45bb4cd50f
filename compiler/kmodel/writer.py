"""Modules to bytes. Every record is padded to 8 bytes, so that a board can use a section where it lies."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from compiler.ir.types import TensorType
from compiler.kmodel import records
from compiler.kmodel.records import ALIGNMENT, Function, Module, Tensor

MIN_KPU_RDATA_BYTES = 32
"""The board's runtime 2.9 aborts while it loads a k230 module whose .rdata is empty."""


@dataclass(frozen=True)
class KpuFunction:
    text: bytes
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]


def kpu_module(functions: Sequence[KpuFunction], rdata: bytes) -> Module:
    return Module(
        "k230",
        tuple(
            Function(tuple(map(Tensor.of, (*f.inputs, *f.outputs))), (), bytes(f.text), {".desc": _descriptor(f)})
            for f in functions
        ),
        {".rdata": bytes(rdata).ljust(MIN_KPU_RDATA_BYTES, b"\0")},
    )


def _descriptor(function: KpuFunction) -> bytes:
    """The size of the input and the output pool, their tensor counts, then each tensor's start and size."""
    pools = [[t.nbytes for t in tensors] for tensors in (function.inputs, function.outputs)]
    spans = [n for pool in pools for span in zip(accumulate(pool, initial=0), pool, strict=False) for n in span]
    return struct.pack(f"<{4 + len(spans)}I", *map(sum, pools), *map(len, pools), *spans)


def write_kmodel(modules: Sequence[Module]) -> bytes:
    """The entry is the first function of the first module."""
    header = records.MODEL_HEADER.pack(records.MAGIC, records.VERSION, ALIGNMENT, len(modules), 0, 0)
    return b"".join([header, *(part for module in modules for part in _module(module))])


def section_offset(modules: Sequence[Module], name: str) -> int:
    """Where in their kmodel the body of this section of the last module starts."""
    parts = [part for module in modules for part in _module(module)]
    place = max(index for index, part in enumerate(parts) if part is modules[-1].sections[name])
    return records.MODEL_HEADER.size + sum(map(len, parts[:place]))


def _module(module: Module) -> list[bytes]:
    parts: list[bytes] = []
    text = bytearray()
    for function in module.functions:
        parts += _function(function, len(text))
        text += function.text + _filler(len(function.text))
    parts += _sections({".text": bytes(text), **module.sections})
    size = records.MODULE_HEADER.size + sum(map(len, parts))
    counts = 1 + len(module.sections), len(module.functions)
    return [records.MODULE_HEADER.pack(module.kind.encode(), 1, *counts, size), *parts]


def _function(function: Function, start: int) -> list[bytes]:
    results = b"".join(map(_signature, function.results))
    if len(function.results) != 1:
        results = bytes([records.TUPLE]) + results + bytes([records.END])
    body = b"".join(map(_signature, function.parameters)) + results
    body += b"".join(_sections(function.sections, len(body)))
    body += _filler(len(body))
    counts = len(function.parameters), len(function.sections)
    size = records.FUNCTION_HEADER.size + len(body)
    return [records.FUNCTION_HEADER.pack(*counts, start, len(function.text), size), body]


def _signature(tensor: Tensor) -> bytes:
    head = bytes([records.TENSOR, records.TYPE_NAMES.index(tensor.dtype), bool(tensor.shape)])
    dimensions = b"".join(b"\0" if d is None else struct.pack("<BI", 1, d) for d in tensor.shape)
    return head + dimensions + bytes([records.END]) if tensor.shape else head


def _sections(sections: Mapping[str, bytes], offset: int = 0) -> list[bytes]:
    """Only the first header can be unaligned: it follows a function's signature directly."""
    parts = []
    for name, body in sections.items():
        lead, tail, offset = _filler(offset), _filler(len(body)), 0
        size = records.SECTION_HEADER.size + len(lead) + len(body) + len(tail)
        parts += [
            records.SECTION_HEADER.pack(name.encode(), 0, size, len(lead), len(body), len(body)),
            lead,
            body,
            tail,
        ]
    return parts


def _filler(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)
