"""The listing of a StackVM module."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from compiler.kmodel.records import TYPE_NAMES, Module, Tensor
from compiler.targets.cpu.isa import decode

SHOWN_ELEMENTS = 8
_PUSHES = ("ldc_i4", "ldc_i4_0", "ldc_i4_1", "lea_gp", "lddatatype")

Instruction = tuple[int, str, list[Any]]


def listing(module: Module) -> str:
    """One instruction a line, except that those which load a constant tensor share one."""
    lines = []
    for number, function in enumerate(module.functions):
        parameters, results = (", ".join(map(str, tensors)) for tensors in (function.parameters, function.results))
        lines.append(f"function {number}({parameters}) -> {results}")
        lines += [f"{offset:06x}  {text}" for offset, text in _lines(function.text, module.rdata)]
    return "\n".join([*lines, ""])


def _lines(text: bytes, rdata: bytes) -> Iterator[tuple[int, str]]:
    held: list[Instruction] = []
    for instruction in decode(text):
        if instruction[1] in _PUSHES:
            held.append(instruction)
            continue
        constant = _take_constant(held, rdata) if instruction[1] == "ldtensor" else None
        yield from map(_line, held)
        yield constant or _line(instruction)
        held.clear()
    yield from map(_line, held)


def _line(instruction: Instruction) -> tuple[int, str]:
    offset, name, immediates = instruction
    if name in ("br", "br_true", "br_false"):
        return offset, f"{name} {offset + immediates[0]:06x}"
    words = [v if isinstance(v, str) and v.isidentifier() else json.dumps(v, default=bytes.hex) for v in immediates]
    return offset, " ".join(words if name == "tensor" else [name, *words])


def _take_constant(held: list[Instruction], rdata: bytes) -> tuple[int, str] | None:
    """Removes the pushes of a tensor's address, strides, shape and type from the end of `held`, if they are there."""
    values = [immediates[-1] if immediates else int(name == "ldc_i4_1") for _, name, immediates in held]
    if len(held) < 5 or held[-1][1] != "lddatatype" or not 0 <= values[-2] < len(rdata):
        return None
    code, rank = rdata[values[-2]], values[-3]
    first = len(held) - 5 - 2 * rank
    if rank < 0 or first < 0 or held[first][1] != "lea_gp" or code >= len(TYPE_NAMES):
        return None
    dtype, shape, address = TYPE_NAMES[code], tuple(reversed(values[-3 - rank : -3])), values[first]
    text = f"const {Tensor(dtype, shape)} @{address}"
    if all(0 < d <= SHOWN_ELEMENTS for d in shape) and dtype not in ("utf8char", "bfloat16"):
        count = math.prod(shape)
        if count <= SHOWN_ELEMENTS and 0 <= address <= len(rdata) - count * np.dtype(dtype).itemsize:
            text += " = " + ", ".join(map(str, np.frombuffer(rdata, dtype, count, address)))
    offset = held[first][0]
    del held[first:]
    return offset, text
