"""Bytecode to a list of steps that is quick to replay.

Most instructions only describe a constant: its address, strides, shape and type, one number at a time. Each such run
becomes a single step that pushes an array. Kernels are looked up, and branches get the index of their target.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from compiler.errors import CompileError
from compiler.executor.errors import ExecutionError
from compiler.executor.stackvm.constants import Address, tensor_at, type_at
from compiler.executor.stackvm.kernels import bind
from compiler.targets.cpu.isa import decode

Value: TypeAlias = Any
"""What the stack holds: an array, a tuple of values, a number, an address, an element type, or None."""

BRANCHES = ("br", "br_true", "br_false")
FAULTS = (ArithmeticError, AttributeError, LookupError, MemoryError, RecursionError, TypeError, ValueError)
"""How Python and NumPy refuse the operands that faulty code gives them."""
_LITERALS = {"ldnull": None, "ldc_i4_0": 0, "ldc_i4_1": 1}


class Step(NamedTuple):
    action: str
    """An instruction's name, or `push` for any that pushes a value known in advance."""
    operand: Any
    offset: int
    """Of the instruction, as in the listing of `kpuforge inspect`."""


Program: TypeAlias = Sequence[Step]


def fault(what: str, offset: int, reason: object) -> ExecutionError:
    clause = str(reason).strip().rstrip(".") or "it runs out of memory"
    return ExecutionError(f"The kmodel fails in `{what}` at {offset:06x} of its CPU code: {clause}.")


def decode_program(text: bytes, rdata: bytes, feeds_kpu: bool) -> Program:
    """Raises ExecutionError."""
    try:
        instructions = list(decode(text))
    except CompileError as error:
        raise ExecutionError(str(error)) from None
    # Rounding turns a difference in a float's last bit into a whole step, so there the order of long sums matters.
    in_order = feeds_kpu or any(name == "tensor" and rest[0] == "quantize" for _, name, rest in instructions)
    targets = {offset + rest[0] for offset, name, rest in instructions if name in BRANCHES}
    steps: list[Step] = []
    index_at: dict[int, int] = {}
    known: list[Any] = []  # values for the top of the stack that no step pushes yet
    for offset, name, immediates in instructions:
        if offset in targets:
            steps += _pushes(known, offset)
            index_at[offset] = len(steps)
        if name in _LITERALS:
            known.append(_LITERALS[name])
        elif name in ("ldc_i4", "ldc_r4"):
            known.append(immediates[0])
        elif name == "lea_gp" and immediates[0] == 0:
            known.append(Address(immediates[1]))
        elif name in ("lddatatype", "ldtensor"):
            with _blaming(name, offset):
                known.append(type_at(rdata, known.pop()) if name == "lddatatype" else _constant(known, rdata))
        elif name != "nop":
            steps += _pushes(known, offset)
            steps.append(_step(name, immediates, offset, in_order))
    steps += _pushes(known, len(text))
    index_at[len(text)] = len(steps)
    return [_linked(step, index_at) if step.action in BRANCHES else step for step in steps]


@contextmanager
def _blaming(name: str, offset: int) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise fault(name, offset, error) from error


def _pushes(known: list[Any], offset: int) -> list[Step]:
    steps = [Step("push", value, offset) for value in known]
    known.clear()
    return steps


def _constant(known: list[Any], rdata: bytes) -> Value:
    dtype = known.pop()
    shape = [known.pop() for _ in range(known.pop())]
    strides = [known.pop() for _ in range(known.pop())]
    return tensor_at(rdata, known.pop(), dtype, shape, strides)


def _step(name: str, immediates: list[Any], offset: int, in_order: bool) -> Step:
    if name == "tensor":
        return Step(name, bind(immediates[0], immediates[1:], in_order), offset)
    if name.startswith("ldarg_"):
        return Step("ldarg", int(name[-1]), offset)
    return Step(name, immediates[0] if len(immediates) == 1 else immediates, offset)


def _linked(branch: Step, index_at: dict[int, int]) -> Step:
    if (target := branch.offset + branch.operand) not in index_at:
        raise fault(branch.action, branch.offset, "no instruction starts where it leads")
    return branch._replace(operand=index_at[target])
