"""Cosine and relative error between tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from compiler.ir.types import F32

INFINITE = 1e8
"""Values beyond this are masks that stand for infinity. They saturate, and count in no range and no error."""


@dataclass
class Agreement:
    """Sums over all that has been compared."""

    product: float = 0
    got: float = 0
    want: float = 0
    difference: float = 0

    def add(self, got: np.ndarray, want: np.ndarray) -> None:
        got, want = (np.asarray(x, F32).ravel() for x in (got, want))
        if not np.abs(want).max(initial=0) < INFINITE:
            real = np.abs(want) < INFINITE
            got, want = got[real].astype(np.float64), want[real].astype(np.float64)
        gap = got - want
        self.product += float(got @ want)
        self.got += float(got @ got)
        self.want += float(want @ want)
        self.difference += float(gap @ gap)

    @property
    def cosine(self) -> float:
        norm = math.sqrt(self.got * self.want)
        cosine = self.product / norm if norm else float(self.got == self.want)
        return min(cosine, 1.0) if math.isfinite(cosine) else 0.0

    @property
    def error(self) -> float:
        error = math.sqrt(self.difference / (self.want or 1))
        return error if math.isfinite(error) else 1.0


def compare_outputs(pairs: Iterable[tuple[Sequence[np.ndarray], Sequence[np.ndarray]]], count: int) -> list[Agreement]:
    agreements = [Agreement() for _ in range(count)]
    for got, want in pairs:
        for agreement, a, b in zip(agreements, got, want, strict=True):
            agreement.add(a, b)
    return agreements
