"""The unit of scheduling: a few instructions, the time that they take, and what they wait for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Instruction = tuple[Any, ...]
"""A mnemonic, then values in the order of its fields: numbers, Addresses, shapes and enum names."""


@dataclass(eq=False, slots=True)
class Task:
    """Instructions that are issued together: one transfer, one MFU step or one pass of the PU."""

    queue: str
    """Tasks of one queue run in the order of issue. `UNITS` in `function.py` lists them."""
    instructions: Sequence[Instruction]
    cycles: int
    signal: str | None
    """The engine whose step ends last, from `ENGINES` in `program.py`. None for a pass that only accumulates: its
    tile's last pass speaks for it."""
    layer: str = ""
    ddr_bytes: int = 0
    macs: int = 0
    lead: int = 0
    """Cycles of loading operands, which overlap with the task before it."""
    act0_cycles: int = 0
    """Of its cycles, those in which ACT0 works. The PU and PDP0 share it."""
    on_pdp0: bool = False
    psum_halves: tuple[int, ...] = ()
    """Of a tile's last pass: the offsets of the halves of PSUM that the tile fills."""
    second_stage: bool = False
    """It reads the tile before it from PSUM."""
    loads_constant: bool = False
    index: int = 0
    """In program order."""
    strand: int = 0
    """Tasks of one strand are issued in program order. Those of different strands may pass each other."""
    start: int = 0
    end: int = 0
    """The cycles at which the scheduler expects it to."""
    follows: list[Task] = field(default_factory=list)
    """Tasks of its own engine that need only be issued before it."""
    waits: list[tuple[str, Task]] = field(default_factory=list)
    """An engine of this task, and a task that must end before that engine starts."""
