"""Machine code with loops.

An operand may be a `Sum`, such as `weights + 4096 * layer`, which the KPU's scalar core works out from the loops'
counters. `unrolled` follows finished machine code through its loops, and gives the straight-line instructions that
the checker and the timing model read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.assembler import ARGUMENT_SHIFT, SIDE_FIELD
from compiler.targets.k230.emit.isa import FORMS, decode
from compiler.targets.k230.emit.task import Instruction

_SCRATCH, _TURN, _FIRST_COUNTER = 22, 23, 24
"""Registers. Those below them hold operands."""
_WORD = 0xFFFFFFFF


class Counter:
    """Counts a loop's rounds from 0."""


TURN = Counter()
"""0 or 1. The instruction ("turn",) changes it."""


@dataclass(frozen=True)
class Argument:
    """The DDR address of one of the function's arguments."""

    slot: int


@dataclass(eq=False)
class Buffer:
    """A place in the GLB. It gets its address once the whole function is known."""

    nbytes: int
    first_use: int
    last_use: int
    address: int = 0


Symbol: TypeAlias = Counter | Argument | Buffer


@dataclass(frozen=True)
class Sum:
    constant: int = 0
    terms: tuple[tuple[Symbol, int], ...] = ()

    @staticmethod
    def of(symbol: Symbol) -> Sum:
        return Sum(0, ((symbol, 1),))

    def __add__(self, other: Number) -> Sum:
        other = other if isinstance(other, Sum) else Sum(other)
        return Sum(self.constant + other.constant, self.terms + other.terms)

    def __mul__(self, factor: int) -> Sum:
        return Sum(self.constant * factor, tuple((symbol, old * factor) for symbol, old in self.terms))

    __radd__, __rmul__ = __add__, __mul__


Number: TypeAlias = int | Sum


class Loop(NamedTuple):
    counter: Counter
    rounds: int
    body: list[Item]


Item: TypeAlias = "Instruction | Loop | list[Item]"


def assemble(items: Sequence[Item]) -> bytes:
    assembler = _Assembler()
    assembler.add(items)
    return bytes(assembler.text)


class _Assembler:
    """Registers and settings are reused within a straight run of code, and forgotten at the top of a loop."""

    def __init__(self) -> None:
        self.text, self._prefix = bytearray(), b""
        self._counters = {TURN: _TURN}
        self._forget()
        self._emit("addi", _TURN, 0, 0)

    def _forget(self) -> None:
        self._scalars: dict[Any, int] = {(register,): register for register in range(1, _SCRATCH)}
        self._shapes: dict[Any, int] = {register: register for register in range(8)}
        self._settings: dict[Any, Instruction] = {}

    def _emit(self, mnemonic: str, *fields: Any) -> None:
        self.text += FORMS[mnemonic].encode(*fields)

    def add(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Loop):
                self._loop(item)
            elif isinstance(item, list):
                self.add(item)
            elif item == ("turn",):
                self._emit("sub", _TURN, self._scalar(1), _TURN)
                self._forget()
            elif not self._is_in_force(item):
                self._instruction(*item)

    def _loop(self, loop: Loop) -> None:
        self._counters[loop.counter] = register = _FIRST_COUNTER + len(self._counters) - 1
        self._emit("addi", register, 0, 0)
        self._forget()
        top = len(self.text)
        self.add(loop.body)
        self._emit("addi", register, register, 1)
        # A branch reaches only 2 KB, so it skips a jump.
        self._emit("beq", register, self._scalar(loop.rounds), FORMS["beq"].size + FORMS["jal"].size)
        self._emit("jal", 0, top - len(self.text))
        del self._counters[loop.counter]

    def _is_in_force(self, instruction: Instruction) -> bool:
        mnemonic = instruction[0]
        if "_conf" not in mnemonic:
            return False
        side = instruction[SIDE_FIELD[mnemonic]] if mnemonic in SIDE_FIELD else 0
        key = "l2_load_conf" if mnemonic == "l2_load_w_conf" else mnemonic, side
        before, self._settings[key] = self._settings.get(key), instruction
        return before == instruction

    def _instruction(self, mnemonic: str, *values: Any) -> None:
        holders: dict[str, Any] = {"x": self._scalar, "ss": self._shape}
        pairs = zip(FORMS[mnemonic].fields, values, strict=True)
        self._prefix += FORMS[mnemonic].encode(*(holders[f.kind](v) if f.kind in holders else v for f, v in pairs))
        # A CCR prefix stands right before its step, after whatever fills that step's registers.
        if not mnemonic.startswith("ccr_"):
            self.text += self._prefix
            self._prefix = b""

    def _scalar(self, value: Number) -> int:
        if value == 0:
            return 0
        register = self._scalars.pop(value, None)
        if register is None:
            register = self._scalars.pop(next(iter(self._scalars)))
            self._work_out(register, value + Sum())
        self._scalars[value] = register
        return register

    def _work_out(self, register: int, value: Sum) -> None:
        self._set(register, value.constant + sum(s.address for s, _ in value.terms if isinstance(s, Buffer)))
        for symbol, factor in value.terms:
            if isinstance(symbol, Buffer):
                continue
            if isinstance(symbol, Argument):
                self._emit("lw", _SCRATCH, 0, 4 * symbol.slot)
            else:
                self._set(_SCRATCH, abs(factor))
                self._emit("mul", _SCRATCH, _SCRATCH, self._counters[symbol])
            self._emit("sub" if factor < 0 else "add", register, register, _SCRATCH)

    def _set(self, register: int, number: int) -> None:
        low = (number + 0x800 & 0xFFF) - 0x800
        if high := number - low >> 12 & 0xFFFFF:
            self._emit("lui", register, high)
        if low or not high:
            self._emit("addi", register, register if high else 0, low)

    def _shape(self, lanes: tuple[int, ...]) -> int:
        register = self._shapes.pop(lanes, None)
        if register is None:
            if not all(0 <= lane <= hw.MAX_DIM for lane in lanes):
                raise ValueError(f"{lanes} does not fit a shape register")
            register, sources = self._shapes.pop(next(iter(self._shapes))), [self._scalar(lane) for lane in lanes]
            self._emit("ss_pack_shape" if len(lanes) == 4 else "ss_pack_stride", *sources, register)
        self._shapes[lanes] = register
        return register


def unrolled(text: bytes) -> Iterator[tuple[int, Instruction]]:
    """What `assemble` made, as it runs: the offset and values of each instruction that is not the scalar core's."""
    code: dict[int, tuple[str, int, list[int]]] = {}
    file: list[Any] = [0] * 40  # scalars, shapes, then immediates
    for at, form, fields in decode(text):
        places: list[Any] = []
        for field, value in zip(form.fields, fields, strict=True):
            places.append(value if field.kind == "x" else 32 + value if field.kind == "ss" else len(file))
            file += [value] * (places[-1] == len(file))
        code[at] = form.mnemonic, at + form.size, places
    at = 0
    while True:
        here, (mnemonic, at, places) = at, code[at]
        values = [file[place] for place in places]
        if mnemonic in ("addi", "add", "sub"):
            total = values[1] - values[2] if mnemonic == "sub" else values[1] + values[2]
            # Registers wrap at 32 bits; the argument that one points into is kept above them.
            file[places[0]] = (max(values[1:]) >> ARGUMENT_SHIFT << ARGUMENT_SHIFT) + (total & _WORD)
        elif mnemonic == "lui":
            file[places[0]] = values[1] << 12
        elif mnemonic == "mul":
            file[places[0]] = values[1] * values[2] & _WORD
        elif mnemonic == "lw":
            file[places[0]] = values[2] // 4 + 1 << ARGUMENT_SHIFT
        elif mnemonic.startswith("ss_pack"):
            file[places[-1]] = tuple(values[:-1])
        elif mnemonic == "jal" or (mnemonic == "beq" and values[0] == values[1]):
            at = here + values[-1]
        elif mnemonic != "beq":
            yield here, (mnemonic, *values)
            if mnemonic == "end":
                return
