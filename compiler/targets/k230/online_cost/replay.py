"""From KPU machine code back to instructions that carry values: the assembler's inverse."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from compiler.errors import CompileError
from compiler.targets.k230.emit.assembler import ARGUMENT_SHIFT
from compiler.targets.k230.emit.isa import decode
from compiler.targets.k230.emit.task import Instruction

_WORD = 0xFFFFFFFF
_JUMPS = ("beq", "bne", "blt", "bltu", "bge", "bgeu", "jal", "jalr")


def replay(text: bytes) -> Iterator[tuple[int, Instruction]]:
    """Each offset and instruction, but for those that only fill a register. Raises CompileError."""
    x, shapes = [0] * 32, [(0, 0, 0, 0)] * 8
    values: list[Any]
    for at, form, values in decode(text):
        match form.mnemonic, values:
            case "lui", [target, number]:
                x[target] = number << 12
            case "addi", [target, source, number]:
                x[target] = _sum(x[source], number)
            case "add", [target, a, b]:
                x[target] = _sum(x[a], x[b])
            case "lw", [target, 0, offset]:
                x[target] = offset // 4 + 1 << ARGUMENT_SHIFT
            case (("ss_pack_shape" | "ss_pack_stride"), [*lanes, target]):
                shapes[target] = tuple(x[lane] & 0xFFFF for lane in lanes)
            case name, _ if name in _JUMPS:
                raise CompileError(f"The KPU code has a {name} at {at:#x}. Only straight-line code can be estimated.")
            case name, _:
                holders: dict[str, Any] = {"x": x, "ss": shapes}
                fields = zip(form.fields, values, strict=True)
                yield at, (name, *(holders[f.kind][value] if f.kind in holders else value for f, value in fields))
        x[0] = 0


def _sum(a: int, b: int) -> int:
    """Registers wrap at 32 bits; the argument that one points into is kept above them."""
    return (max(a, b, 0) >> ARGUMENT_SHIFT << ARGUMENT_SHIFT) + (a + b & _WORD)
