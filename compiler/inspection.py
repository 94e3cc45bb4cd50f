"""What can be read from a finished kmodel: its instructions, and an estimate of its time."""

from __future__ import annotations

from compiler.kmodel import Module
from compiler.targets import cpu
from compiler.targets.k230.emit import isa
from compiler.targets.k230.online_cost.estimate import milliseconds

__all__ = ["disassembly", "milliseconds"]


def disassembly(module: Module) -> str:
    if module.kind == "stackvm":
        return cpu.listing(module)
    if module.kind != "k230":
        return "The instructions of this kind of module are not known.\n"
    return "\n".join(
        f"function {number}({', '.join(map(str, function.parameters))})\n{isa.listing(function.text)}"
        for number, function in enumerate(module.functions)
    )
