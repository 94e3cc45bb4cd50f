"""The CPU back end: graphs to StackVM bytecode for the stock runtime."""

from compiler.stackvm import cost
from compiler.stackvm.disassembly import listing
from compiler.stackvm.entry import generate
from compiler.stackvm.ports import fit_ports

__all__ = ["cost", "fit_ports", "generate", "listing"]
