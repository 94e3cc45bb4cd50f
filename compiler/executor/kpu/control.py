"""The KPU's scalar core, which fetches instructions and hands them to the units.

It is a small 32-bit processor in the manner of RISC-V. Its only work is to put numbers in registers, because an
instruction for a unit names registers and has no room for addresses and shapes. This module runs the scalar
instructions, branches included, and yields the others with the values that their registers hold at that moment:
`addi x1, x0, 64; ...; l2_load x2, x1, ss0` comes out as `("l2_load", (address, 64, shape))`. An instruction that only
configures a unit goes into `settings`. Synchronisation is dropped, since everything here runs in program order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu.memory import I8, I16, LINE_BYTES, SEGMENT_SHIFT, U8, U16, U32, Addresses
from compiler.targets.k230.emit.isa import ENUMS, FORMS, Form

MAX_REPEATED_BYTES = 4 << 20
"""A function that jumps back over more code than this, in all, is taken to loop for ever. Loops over weights need
more, so it may also repeat a byte of code for each byte of its arguments."""
LOADS = {"lw": U32, "lh": I16, "lhu": U16, "lb": I8, "lbu": U8}
STORES = {"sw": U32, "sh": U16, "sb": U8}

_WORD, _LANE, _OPCODE = 0xFFFFFFFF, 0xFFFF, 0x7F
_SCALARS, _SHAPES = 32, 8


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _quotient(a: int, b: int) -> int:
    if not b:
        raise ExecutionError("it divides by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: _quotient(_signed(a), _signed(b)),
    "divu": _quotient,
    "rem": lambda a, b: a - b * _quotient(_signed(a), _signed(b)),
    "remu": lambda a, b: a - b * _quotient(a, b),
}
_BRANCHES: dict[str, Callable[[int, int], bool]] = {
    "beq": operator.eq,
    "bne": operator.ne,
    "blt": lambda a, b: _signed(a) < _signed(b),
    "bltu": operator.lt,
    "bge": lambda a, b: _signed(a) >= _signed(b),
    "bgeu": operator.ge,
}
_SCALAR = {*_ARITHMETIC, *_BRANCHES, *LOADS, "auipc", "jal", "jalr", "mmu_conf", "mmu_setid", "intr"}
_SIDE_FIELD = {"mfu_act1_conf_src1": 3, "mfu_act1_conf_src2": 2, "mfu_act1_conf_deq": 3}
"""ACT1 has these settings once for each of its two sources, and this operand says which."""
_SETTING, _SIDE_SETTING, _PACK, _CONTROL, _UNIT, _END = range(6)


def _role(name: str) -> int:
    if name in _SCALAR:
        return _CONTROL
    if "_conf" in name:
        return _SIDE_SETTING if name in _SIDE_FIELD else _SETTING
    return _PACK if name.startswith("ss_pack") else _END if name == "end" else _UNIT


def _by_opcode() -> list[list[tuple[int, Form]]]:
    """The forms of each opcode, with the mask of the bits that tell them apart."""
    forms: list[list[tuple[int, Form]]] = [[] for _ in range(_OPCODE + 1)]
    for form in FORMS.values():
        free = sum((1 << field.width) - 1 << field.lsb for field in form.fields)
        forms[form.bits & _OPCODE].append((~free, form))
    return forms


_FORMS = _by_opcode()
_ROLES = {name: _role(name) for name in FORMS}
_SIZES = [forms[0][1].size if forms else 2 for forms in _FORMS]
_WAITS = {FORMS[name].bits for name in ("fence", "fence_i", "ccr_decl", "ccr_set", "ccr_clr")}
_ADDI, _LUI = FORMS["addi"].bits, FORMS["lui"].bits


class Settings(dict[Any, Any]):
    """The operands of the last `*_conf` instruction of each name."""

    def __missing__(self, key: Any) -> Any:
        raise ExecutionError(f"no {key if isinstance(key, str) else key[0]} comes before it")


class Core:
    """`load` reads a number from GLB, once the units have done what was yielded so far."""

    def __init__(self, text: bytes, addresses: Addresses, load: Callable[[int, np.dtype], int]) -> None:
        self.settings, self.at = Settings(), 0
        self._text, self._addresses, self._load = text, addresses, load
        # Immediates follow the registers in one list, so that one `itemgetter` fetches all operands of an instruction.
        self._file: list[Any] = [0] * _SCALARS + [()] * _SHAPES
        self._immediates: dict[int | str, int] = {}
        self._repeated = -addresses.ddr_bytes

    def run(self) -> Iterator[tuple[str, tuple[Any, ...]]]:
        file, settings, halves = self._file, self.settings, len(self._text) // 2
        words = np.ndarray(halves, "<u4", self._text + bytes(4), 0, (2,)).tolist()
        known: dict[int, tuple[int, str, int, Callable[[list[Any]], Any]]] = {}
        at = 0
        while 0 <= at < 2 * halves:
            word = words[at >> 1]
            opcode = word & _OPCODE
            # A third of all instructions are these two, and few of them recur: they skip the tables.
            if opcode == _ADDI and not word & 0xE0000:
                file[word >> 7 & 31] = file[word >> 12 & 31] + (word >> 20 ^ 0x800) - 0x800 & _WORD
                file[0] = 0
                at += 4
                continue
            if opcode == _LUI:
                file[word >> 7 & 31] = word & 0xFFFFF000
                file[0] = 0
                at += 4
                continue
            if opcode in _WAITS:
                at += 2
                continue
            self.at, size = at, _SIZES[opcode]
            if size == 2:
                word &= 0xFFFF
            role, name, target, fetch = known.get(word) or known.setdefault(word, self._decode(word))
            at += size
            if role == _SETTING:
                settings[name] = fetch(file)
            elif role == _UNIT:
                yield name, fetch(file)
            elif role == _PACK:
                lanes = fetch(file)
                file[target] = lanes if max(lanes) <= _LANE else tuple(lane & _LANE for lane in lanes)
            elif role == _SIDE_SETTING:
                operands = fetch(file)
                settings[name, operands[_SIDE_FIELD[name]]] = operands
            elif role == _CONTROL:
                at = self._scalar(name, target, fetch(file), at)
            else:
                return
        raise ExecutionError("the code runs past its end")

    def _decode(self, word: int) -> tuple[int, str, int, Callable[[list[Any]], Any]]:
        """The role, the name, the register that it writes, and a function that fetches its operands."""
        for mask, form in _FORMS[word & _OPCODE]:
            if word & mask == form.bits:
                break
        else:
            raise ExecutionError(f"{word:#x} is no instruction")
        target, places = 0, []
        for field in form.fields:
            name, kind, width, lsb = field
            place = word >> lsb & (1 << width) - 1
            if kind == "ss":
                place += _SCALARS
            elif kind != "x":
                value = field.decode(word)
                if kind in ENUMS and isinstance(value, int):
                    raise ExecutionError(f"{form.mnemonic} has no {name} number {value}")
                place = self._immediates.setdefault(value, len(self._file))
                if place == len(self._file):
                    self._file.append(value)
            if name in ("rd", "rss"):
                target = place
            if name != "rss":
                places.append(place)
        fetch = operator.itemgetter(*places) if len(places) > 1 else lambda file: tuple([file[p] for p in places])
        return _ROLES[form.mnemonic], form.mnemonic, target, fetch

    def _scalar(self, name: str, target: int, operands: tuple[int, ...], following: int) -> int:
        """Returns where to go on."""
        result, goal = 0, following
        if name in _ARITHMETIC:
            result = _ARITHMETIC[name](*operands[1:])
        elif name in LOADS:
            result = self._load(operands[1] + operands[2] & _WORD, LOADS[name])
        elif name in _BRANCHES:
            goal = self.at + operands[2] if _BRANCHES[name](*operands[:2]) else following
        elif name == "auipc":
            result = self.at + (operands[1] << 12)
        elif name == "jal":
            result, goal = following, self.at + operands[1]
        elif name == "jalr":
            result, goal = following, operands[1] + operands[2] & _WORD
        elif name == "mmu_conf":
            self._addresses.segments[operands[2]] = operands[0] * LINE_BYTES
        elif name == "mmu_setid":
            result = operands[0] & (1 << SEGMENT_SHIFT) - 1 | operands[1] << SEGMENT_SHIFT
        else:
            raise NotExecutable(f"the instruction {name}")
        if target:
            self._file[target] = result & _WORD
        self._repeated += max(following - goal, 0)
        if self._repeated > MAX_REPEATED_BYTES:
            raise ExecutionError("the code loops without end")
        if goal % 2:
            raise ExecutionError("it jumps into the middle of an instruction")
        return goal
