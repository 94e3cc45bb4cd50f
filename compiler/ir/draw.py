"""The numbers that a random op gives. A kmodel takes them as an input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Draw:
    kind: Literal["normal", "uniform"]
    first: float
    """The mean, or the least value."""
    second: float
    """The standard deviation, or the greatest value."""

    def __str__(self) -> str:
        if self.kind == "normal":
            return f"normal, with mean {self.first:g} and standard deviation {self.second:g}"
        return f"uniform, from {self.first:g} to {self.second:g}"
