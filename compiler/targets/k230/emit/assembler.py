"""From instructions that carry values to machine code that holds those values in registers.

The layers write `("l2_load", target, source, shape)`, but the chip reads each operand from a register. The code is one
straight line, so the registers serve as a cache: a value is loaded if it is not there, over the one used longest ago.
The eight shape registers are too few for that rule, so there the one that is next needed last goes (Belady's rule).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.isa import FORMS
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.emit.views import Address, Shape

ARGUMENT_SHIFT = 40
"""A resolved DDR address is its argument's number plus one, shifted by this, plus an offset."""
DATA_SEGMENT = 1
_TABLE_LINES = hw.ARGUMENT_TABLE_BYTES // hw.LINE_BYTES
_OPENING = (
    ("mmu_conf", 0, _TABLE_LINES, 0),
    ("mmu_conf", _TABLE_LINES, hw.GLB_BYTES // hw.LINE_BYTES - _TABLE_LINES, DATA_SEGMENT),
)
SIDE_FIELD = {"mfu_act1_conf_src1": 4, "mfu_act1_conf_src2": 3, "mfu_act1_conf_deq": 4}
"""These settings exist once for each source of ACT1; this element says which."""
_SETTINGS = {name: "l2_load_conf" if name == "l2_load_w_conf" else name for name in FORMS if "_conf" in name}
_SHAPE_FIELDS = {name: [at for at, f in enumerate(form.fields, 1) if f.kind == "ss"] for name, form in FORMS.items()}


def resolve(instructions: Iterable[Instruction], slots: Mapping[str, int]) -> list[Instruction]:
    """A whole function, with addresses as numbers and without settings that are already in force.

    `slots` gives the arguments that hold scratch and .rdata.
    """
    code: list[Instruction] = list(_OPENING)
    in_force: dict[Any, Instruction] = {}
    for instruction in instructions:
        key: Any = _SETTINGS.get(instruction[0])
        if key is None:
            code.append(tuple([_number(v, slots) if type(v) is Address else v for v in instruction]))
            continue
        if key in SIDE_FIELD:
            key = key, instruction[SIDE_FIELD[key]]
        if in_force.get(key) != instruction:
            in_force[key] = instruction
            code.append(instruction)
    return [*code, ("end", 0)]


def _number(address: Address, slots: Mapping[str, int]) -> int:
    buffer = address.buffer
    slot = slots.get(buffer.home, buffer.slot)
    base = slot + 1 << ARGUMENT_SHIFT if buffer.in_ddr else DATA_SEGMENT << hw.SEGMENT_SHIFT
    return base + buffer.address + address.offset


@lru_cache(maxsize=1 << 16)
def _encoded(mnemonic: str, *fields: Any) -> bytes:
    return FORMS[mnemonic].encode(*fields)


class _Registers:
    """Scalar and shape registers as caches of values. `shapes` are all that will be asked for, in order."""

    def __init__(self, text: bytearray, shapes: Sequence[Shape]) -> None:
        self._text = text
        self._scalars: dict[Any, int] = {(number,): number for number in range(1, 32)}
        self._shapes: dict[Any, int] = {number: number for number in range(8)}
        self._next_use: dict[Any, int] = dict.fromkeys(self._shapes, len(shapes) + 1)
        self._later = _next_uses(shapes)
        self._recent: list[int] = []
        self.in_use: list[Shape] = []
        """The shapes of the instruction at hand."""

    def scalar(self, value: int) -> int:
        if not value:
            return 0
        register = self._scalars.pop(value, None) or self._fill(value)
        self._scalars[value] = register
        return register

    def _fill(self, value: int) -> int:
        slot, offset = divmod(value, 1 << ARGUMENT_SHIFT) if value > 0 else (0, value)
        near = next((old for old in self._recent if -2048 <= value - old < 2048 and old in self._scalars), None)
        base = self._scalars[near] if near else self.scalar(slot << ARGUMENT_SHIFT) if slot and offset else 0
        target = self._scalars.pop(next(iter(self._scalars)))
        if near:
            self._emit("addi", target, base, value - near)
        elif slot and not offset:
            self._emit("lw", target, 0, 4 * (slot - 1))
        else:
            low = (offset + 0x800 & 0xFFF) - 0x800
            high = offset - low >> 12 & 0xFFFFF
            if high:
                self._emit("lui", target, high)
            if low:
                self._emit("addi", target, target if high else 0, low)
            if slot:
                self._emit("add", target, base, target)
        if value >> hw.SEGMENT_SHIFT > 0:
            self._recent = [value, *(old for old in self._recent[:5] if old != near)]
        return target

    def _emit(self, mnemonic: str, target: int, *rest: int) -> None:
        form = FORMS[mnemonic]
        word = form.bits | target << form.fields[0].lsb
        for field, value in zip(form.fields[1:], rest, strict=True):
            word |= (value & (1 << field.width) - 1) << field.lsb
        self._text += word.to_bytes(4, "little")

    def shape(self, lanes: Shape) -> int:
        if lanes not in self._shapes:
            if not all(0 <= lane <= hw.MAX_DIM for lane in lanes):
                raise ValueError(f"{lanes} does not fit a shape register")
            spare = max((held for held in self._shapes if held not in self.in_use), key=self._next_use.__getitem__)
            self._shapes[lanes], sources = self._shapes.pop(spare), [self.scalar(lane) for lane in lanes]
            self._emit("ss_pack_shape" if len(lanes) == 4 else "ss_pack_stride", *sources, self._shapes[lanes])
        self._next_use[lanes] = self._later.pop()
        self.in_use.append(lanes)
        return self._shapes[lanes]


def _next_uses(values: Sequence[Shape]) -> list[int]:
    """For each, from the last to the first, the position at which it comes again."""
    seen: dict[Shape, int] = {}
    uses = []
    for position in reversed(range(len(values))):
        uses.append(seen.get(values[position], len(values)))
        seen[values[position]] = position
    return uses


def assemble(code: Sequence[Instruction]) -> bytes:
    text = bytearray()
    registers = _Registers(text, [step[at] for step in code for at in _SHAPE_FIELDS[step[0]]])
    holders: dict[str, Callable[[Any], int]] = {"x": registers.scalar, "ss": registers.shape}
    loaders = {name: [holders.get(field.kind) for field in form.fields] for name, form in FORMS.items()}
    prefix = b""
    for mnemonic, *values in code:
        fields = [load(value) if load else value for load, value in zip(loaders[mnemonic], values, strict=True)]
        registers.in_use.clear()
        prefix += _encoded(mnemonic, *fields)
        # A CCR prefix stands right before its step, after whatever fills that step's registers.
        if not mnemonic.startswith("ccr_"):
            text += prefix
            prefix = b""
    return bytes(text)
