"""The CPU half of the executor. StackVM is the stack machine in the vendor's runtime, whose values are tensors."""

from compiler.executor.stackvm.interpreter import interpret
from compiler.executor.stackvm.program import Program, Value, decode_program

__all__ = ["Program", "Value", "decode_program", "interpret"]
