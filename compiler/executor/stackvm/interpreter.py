"""Replays a decoded function. No step changes a tensor in place, so values are shared freely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm.program import BRANCHES, FAULTS, Program, Value, fault

MAX_ROUNDS = 1 << 17
"""Of any one loop in a run. Loops go over the time steps of a recurrent layer."""
SCALAR_TYPES = ("bool", "int8", "uint8", "int32", "uint32", "float16", "float32")
"""What `ldscalar` reads. int64 is not among them."""
NOT_IN_THE_RUNTIME = ("call", "ecall", "throw", "break", "rem", "rem_u")

Call: TypeAlias = Callable[[int, int, Sequence[Value], bool], Value]
"""Takes a module's index, a function's, the arguments, and whether the runtime allocates the function's outputs."""


@dataclass
class _Loop:
    """Tells a loop that will never end, which a damaged branch makes, from a long one."""

    rounds: int = 0
    earlier: dict[int, Value] = field(default_factory=dict)

    def go_round(self, variables: dict[int, Value]) -> None:
        self.rounds += 1
        if self.rounds > MAX_ROUNDS:
            raise ValueError(f"its loop has not ended after {MAX_ROUNDS:,} rounds")
        if self.rounds.bit_count() == 1:  # comparing at powers of two costs next to nothing
            self.earlier = dict(variables)
        elif (self.rounds - 1).bit_count() == 1 and all(_same(self.earlier.get(k), v) for k, v in variables.items()):
            raise ValueError("its loop changes nothing, and would never end")


def _same(a: Value, b: Value) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.tobytes() == b.tobytes())


def interpret(program: Program, arguments: Sequence[Value], call: Call) -> Value:
    """The function's result. Raises ExecutionError."""
    stack: list[Value] = []
    variables: dict[int, Value] = {}
    loops: dict[int, _Loop] = {}
    push, pop = stack.append, stack.pop
    at, action, offset = 0, "ret", 0
    try:
        while at < len(program):
            action, operand, offset = program[at]
            at += 1
            match action:
                case "push":
                    push(operand)
                case "ldlocal":
                    push(variables.get(operand))
                case "stlocal":
                    variables[operand] = pop()
                case "tensor":
                    action = operand.name
                    result = operand.compute(*[pop() for _ in range(operand.operand_count)])
                    push(result if isinstance(result, tuple) else np.asarray(result, order="C"))
                case "ldarg":
                    push(arguments[operand])
                case "ldtuple":
                    push(tuple(pop() for _ in range(pop())))
                case "ldtuple_elem":
                    push(_field(index=pop(), fields=pop()))
                case "ldscalar":
                    push(_scalar(pop()))
                case "extcall":
                    count, allocates_outputs = operand
                    module, function = pop(), pop()
                    push(call(module, function, [pop() for _ in range(count)], allocates_outputs))
                case "dup":
                    push(stack[-1])
                case "pop":
                    pop()
                case "ret":
                    break
                case _ if action in BRANCHES:
                    if action == "br" or bool(pop()) == (action == "br_true"):
                        if operand < at:
                            loops.setdefault(at, _Loop()).go_round(variables)
                        at = operand
                case _ if action in NOT_IN_THE_RUNTIME:
                    raise ValueError("the runtime does not implement it")
                case "cuscall":
                    raise NotExecutable(f'The kmodel calls "{operand[0]}", a plug-in of the vendor\'s runtime.')
                case _:
                    raise NotExecutable(f"The kmodel uses the CPU instruction `{action}`, which the executor lacks.")
        return pop()
    except FAULTS as error:
        raise fault(action, offset, error) from error


def _field(index: int, fields: Value) -> Value:
    if not isinstance(fields, tuple) or not 0 <= index < len(fields):
        raise ValueError(f"its operand is no tuple with a field {index}")
    return fields[index]


def _scalar(tensor: np.ndarray) -> float:
    if tensor.dtype.name not in SCALAR_TYPES:
        raise TypeError(f"it cannot read {tensor.dtype}")
    return tensor.item(0)
