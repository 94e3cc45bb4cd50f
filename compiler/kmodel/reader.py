"""Bytes to modules. The file may be damaged: every count and offset is checked before it is used."""

from __future__ import annotations

from struct import Struct
from typing import Any, NoReturn

from compiler.errors import CompileError
from compiler.kmodel import records
from compiler.kmodel.records import Function, Kmodel, Module, Tensor

MAX_OVERLAP = 4
"""Sections and functions may share bytes, but together they hold at most this many times the file's."""
_BYTE, _WORD = Struct("<B"), Struct("<I")


def read_kmodel(data: bytes) -> Kmodel:
    """Raises CompileError."""
    if data[:4] != records.MAGIC:
        raise CompileError('This is not a kmodel: it does not start with "LDMK". Give a file that `compile` wrote.')
    reader = _Reader(data)
    _, version, _, count, entry_module, entry_function = reader.fields(records.MODEL_HEADER)
    if version != records.VERSION:
        raise CompileError(f"This kmodel has version {version}, but the K230 runs version 7. Compile it for the K230.")
    modules = tuple(reader.module() for _ in range(count))
    if entry_module >= count or entry_function >= len(modules[entry_module].functions):
        _damaged("its entry function is missing")
    return Kmodel(modules, modules[entry_module].functions[entry_function])


def _damaged(clause: str) -> NoReturn:
    raise CompileError(f"The kmodel is damaged: {clause}. Copy or compile it again.")


def _name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("ascii", "replace")


class _Reader:
    """Moves only forwards, so the work is bounded by the file's size."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.allowance = data, 0, MAX_OVERLAP * len(data)

    def fields(self, layout: Struct) -> tuple[Any, ...]:
        start = self.at
        self.skip_to(start + layout.size)
        return layout.unpack_from(self.data, start)

    def byte(self) -> int:
        return self.fields(_BYTE)[0]

    def skip_to(self, end: int) -> None:
        if end > len(self.data):
            _damaged(f"it ends after {len(self.data):,} bytes, where {end:,} or more are needed")
        if end < self.at:
            _damaged(f"a record overlaps the next at byte {end:,}")
        self.at = end

    def span(self, source: bytes, start: int, length: int) -> bytes:
        self.allowance -= length
        if start + length > len(source) or self.allowance < 0:
            _damaged("a section or function lies outside its place")
        return source[start : start + length]

    def module(self) -> Module:
        start = self.at
        kind, _, section_count, function_count, size = self.fields(records.MODULE_HEADER)
        headers = [self.function() for _ in range(function_count)]
        sections = self.sections(section_count)
        self.skip_to(start + size)
        text = sections.pop(".text", b"")
        functions = tuple(Function(f.parameters, f.results, self.span(text, *span), f.sections) for f, span in headers)
        return Module(_name(kind), functions, sections)

    def function(self) -> tuple[Function, tuple[int, int]]:
        """A function without its text, and where that lies."""
        start = self.at
        parameter_count, section_count, text_start, text_length, size = self.fields(records.FUNCTION_HEADER)
        parameters = tuple(tensor for _ in range(parameter_count) for tensor in self.signature())
        function = Function(parameters, self.signature(), b"", self.sections(section_count))
        self.skip_to(start + size)
        return function, (text_start, text_length)

    def signature(self) -> tuple[Tensor, ...]:
        """The tensors of one type, with tuples flattened."""
        tensors, depth = [], 0
        while True:
            token = self.byte()
            if token == records.TENSOR:
                tensors.append(self.tensor())
            elif token == records.TUPLE:
                depth += 1
            elif token == records.END and depth:
                depth -= 1
            elif token != records.ANY:
                _damaged(f"byte {self.at - 1:,} starts no type")
            if not depth:
                return tuple(tensors)

    def tensor(self) -> Tensor:
        code = self.byte()
        if code >= len(records.TYPE_NAMES):
            _damaged(f"{code} is no element type")
        kinds = iter(self.byte, records.END) if self.byte() else ()
        return Tensor(records.TYPE_NAMES[code], tuple(self.fields(_WORD)[0] if fixed else None for fixed in kinds))

    def sections(self, count: int) -> dict[str, bytes]:
        bodies, merged = {}, {}
        for _ in range(count):
            start = self.at
            name, flags, size, body_start, length, _ = self.fields(records.SECTION_HEADER)
            if flags & records.INSIDE_RDATA:
                merged[_name(name)] = body_start, length
            else:
                body_start += self.at
                self.skip_to(body_start + length)
                bodies[_name(name)] = self.span(self.data, body_start, length)
            self.skip_to(start + size)
        return bodies | {name: self.span(bodies.get(".rdata", b""), *span) for name, span in merged.items()}
