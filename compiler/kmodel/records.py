"""What a kmodel holds, and the layout of its headers. Every size counts from its own header to the next one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from struct import Struct

from compiler.ir.types import TensorType

MAGIC, VERSION, ALIGNMENT = b"LDMK", 7, 8

MODEL_HEADER = Struct("<4sI4xIIII4x")
"""Magic, version, alignment, modules, entry module, entry function."""
MODULE_HEADER = Struct("<16sIII4xQ")
"""Kind, version, sections, functions, size."""
FUNCTION_HEADER = Struct("<IIQQQ")
"""Parameters, sections, start and length in the module's .text, size."""
SECTION_HEADER = Struct("<16sI4xQQQQ")
"""Name, flags, size, start of the body, its length, its length in memory."""

INSIDE_RDATA = 1
"""A section flag: the body lies in .rdata."""
ANY, TENSOR, TUPLE, END = 1, 2, 3, 0xFF
"""Tokens of a type signature."""
TYPE_NAMES = (
    *("bool", "utf8char", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16"),
)
"""By type code."""


@dataclass(frozen=True)
class Tensor:
    """A parameter or a result. A dimension of None is open."""

    dtype: str
    shape: tuple[int | None, ...]

    @staticmethod
    def of(type: TensorType) -> Tensor:
        return Tensor(type.dtype.name, tuple(d if isinstance(d, int) else None for d in type.shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join('?' if d is None else str(d) for d in self.shape)}]"


@dataclass(frozen=True)
class Function:
    """A KPU function has no results: its outputs are its last parameters."""

    parameters: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    text: bytes
    sections: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Module:
    kind: str
    """`stackvm` or `k230`."""
    functions: tuple[Function, ...]
    sections: Mapping[str, bytes]
    """All but .text, which is divided among the functions."""

    @property
    def rdata(self) -> bytes:
        return self.sections.get(".rdata", b"")


@dataclass(frozen=True)
class Kmodel:
    modules: tuple[Module, ...]
    entry: Function

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.entry.parameters

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.entry.results
