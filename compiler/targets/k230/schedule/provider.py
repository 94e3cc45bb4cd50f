"""What auto-merge asks of a source of costs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.schedule.groups import Group


class Candidate(NamedTuple):
    group: Group
    room: int
    """The bytes of GLB that one of its bands may take."""


class CostProvider(Protocol):
    @property
    def warnings(self) -> list[str]: ...

    def may_pay(self, buffer: Buffer) -> bool:
        """Whether merging across this tensor could lower the cost."""

    def cycles(self, candidates: Sequence[Candidate]) -> list[int | None]:
        """All on one scale. None for a group that cannot run."""
