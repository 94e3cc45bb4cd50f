"""The CPU back end: graphs to StackVM bytecode for the stock runtime."""

from compiler.targets.cpu import cost
from compiler.targets.cpu.disassembly import listing
from compiler.targets.cpu.entry import generate
from compiler.targets.cpu.ports import fit_ports

__all__ = ["cost", "fit_ports", "generate", "listing"]
