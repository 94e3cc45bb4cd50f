"""Auto-merge, and the costs that decide it."""

from __future__ import annotations

from collections.abc import Sequence

from compiler.k230.groups import Group
from compiler.k230.plan import Work


class Merger:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.fired: dict[str, int] = {}

    def __call__(self, works: Sequence[Work]) -> list[Group]:
        return [Group((work,)) for work in works]


def merger(cost_server: str | None) -> Merger:
    return Merger()
