"""The static check of every KPU function: the limits of silicon, and races between units.

The simulator checks neither. The check reads only the finished instructions, so it shares no assumption with the
code that made them.
"""

from __future__ import annotations

from collections.abc import Sequence

from compiler.targets.k230.checker.accesses import Memory, Settings, Violation
from compiler.targets.k230.checker.limits import STEPS
from compiler.targets.k230.checker.ordering import Ordering
from compiler.targets.k230.checker.races import find_race
from compiler.targets.k230.emit.assembler import SIDE_FIELD
from compiler.targets.k230.emit.task import Instruction

__all__ = ["Violation", "check"]


def check(code: Sequence[Instruction], argument_bytes: Sequence[int]) -> None:
    """Raises Violation, which is always the compiler's fault."""
    settings: Settings = {}
    memory, ordering = Memory(argument_bytes), Ordering()
    for position, instruction in enumerate(code):
        mnemonic = instruction[0]
        try:
            if mnemonic in STEPS:
                ordering.step(position, instruction, settings, STEPS[mnemonic](memory, settings, *instruction[1:]))
            elif mnemonic == "mmu_conf":
                memory.define_segment(*instruction[1:])
            elif mnemonic in ("extrw", "extraw"):
                settings["ai2d", instruction[1] // 4] = instruction[2:]
            elif mnemonic in SIDE_FIELD:
                settings[mnemonic, instruction[SIDE_FIELD[mnemonic]]] = instruction[1:]
            elif "_conf" in mnemonic:
                settings[mnemonic] = instruction[1:]
            else:
                ordering.control(instruction)
        except Violation as violation:
            raise Violation(f"instruction {position}, {instruction}: {violation}") from None
    if race := find_race(ordering.steps):
        earlier, later = race
        raise Violation(f"instruction {later}, {code[later]}, may overtake instruction {earlier}, {code[earlier]}")
