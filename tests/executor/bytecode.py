"""Kmodels written instruction by instruction, to reach what the code generator never emits."""

import numpy as np

from compiler.kmodel import Function, Module, Tensor, write_kmodel
from compiler.targets.cpu.assembler import ConstantPool, number
from compiler.targets.cpu.isa import encode

ANY_RESULT = Tensor("float32", (None,))
"""The runtime never holds a result to its listed type."""


def kmodel_of(*texts, inputs=(), result_count=1, rdata=b""):
    """A function for each text. The first is the entry, and takes arrays like `inputs`."""
    parameters = tuple(Tensor(x.dtype.name, x.shape) for x in inputs)
    functions = tuple(Function(parameters, (ANY_RESULT,) * result_count, text) for text in texts)
    return write_kmodel([Module("stackvm", functions, {".rdata": bytes(rdata) + bytes(8), ".custom_calls": bytes(4)})])


def kernel_kmodel(call, *operands, result_count=1):
    """One kernel on constants. `call` is its name, or its name and immediates. A tuple of operands is a tuple."""
    pool = ConstantPool()

    def push(operand):
        if isinstance(operand, tuple):
            return b"".join(map(push, reversed(operand))) + number(len(operand)) + encode("ldtuple")
        if operand is None:
            return encode("ldnull")
        return pool.load(np.asarray(operand, np.float32 if type(operand) is float else None))

    instruction = encode("tensor", *([call] if isinstance(call, str) else call))
    text = b"".join(map(push, reversed(operands))) + instruction + encode("ret")
    return kmodel_of(text, result_count=result_count, rdata=pool.data)
