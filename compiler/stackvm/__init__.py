"""The CPU back end: graphs to StackVM bytecode for the stock runtime."""

from compiler.stackvm import cost
from compiler.stackvm.disassembly import listing
from compiler.stackvm.entry import generate

__all__ = ["cost", "generate", "listing"]
