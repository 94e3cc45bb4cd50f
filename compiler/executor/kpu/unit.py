"""What a unit needs to turn an instruction into a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from compiler.executor.kpu.control import Settings
from compiler.executor.kpu.memory import Addresses

Step = Callable[[], object]
"""One instruction's work, on views that were checked when it was decoded."""


class Unit(NamedTuple):
    addresses: Addresses
    settings: Settings
