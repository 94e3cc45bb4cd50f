"""Running sums that say how close values are to the ones wanted: for quantities, and for labels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from compiler.ir.types import F32

INFINITE = 1e8
"""Values beyond this are masks that stand for infinity. They saturate, and count in no range."""
MASK_LEVELS = 4
"""A mask adds one or two huge constants. Huge values of more sizes than this are quantities."""


def without_masks(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where `want` is a mask, it becomes 0, and `got` becomes how far it falls short of lying beyond all real values.

    Where `want` is NaN, both become 0.
    """
    if np.abs(want).max(initial=0) < INFINITE:
        return got, want
    masks, is_finite = ~(np.abs(want) < INFINITE), np.isfinite(want)
    levels = np.unique(np.log2(np.abs(want[masks & is_finite])).round(3))
    if len(levels) > MASK_LEVELS or masks.all():
        masks = ~is_finite
    low, high = want[~masks].min(initial=0), want[~masks].max(initial=0)
    short = np.where(want < 0, np.maximum(got, low) - low, np.minimum(got, high) - high)
    return np.where(masks, np.where(np.isnan(want), 0, short), got), np.where(masks, 0, want)


@dataclass
class Agreement:
    """Cosine and relative error, over all that has been compared."""

    product: float = 0
    got: float = 0
    want: float = 0
    difference: float = 0

    def add(self, got: np.ndarray, want: np.ndarray, weights: np.ndarray | None = None) -> None:
        if weights is not None:
            got, want = np.where(weights > 0, got, 0) * weights, want * weights
        dtype = F32 if np.abs(want).max(initial=0) < INFINITE else np.float64  # squares must not overflow
        got, want = (np.asarray(x, dtype).ravel() for x in (got, want))
        with np.errstate(all="ignore"):
            gap = got - want
            self.product += float(got @ want)
            self.got += float(got @ got)
            self.want += float(want @ want)
            self.difference += float(gap @ gap)

    def add_unmasked(self, got: np.ndarray, want: np.ndarray) -> None:
        """For a tensor inside the network, where a mask may saturate at any value that a softmax takes for 0."""
        got, want = np.asarray(got, F32), np.asarray(want, F32)
        real = np.abs(want) < INFINITE
        self.add(*((got, want) if real.all() else (got[real], want[real])))

    @property
    def cosine(self) -> float:
        norm = math.sqrt(self.got * self.want)
        cosine = self.product / norm if norm else float(self.got == self.want)
        return min(cosine, 1.0) if math.isfinite(cosine) else 0.0

    @property
    def error(self) -> float:
        error = math.sqrt(self.difference / (self.want or 1))
        return error if math.isfinite(error) else 1.0


@dataclass
class LabelAgreement:
    """The share of labels that differ. Class 7 is no nearer to class 8 than to class 80, so there is no distance."""

    wrong: float = 0
    counted: float = 0

    def add(self, got: np.ndarray, want: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Without weights, places where both have the commonest label do not count: a mask is mostly background."""
        if weights is None:
            labels, counts = np.unique(want, return_counts=True)
            weights = (got != want) | (want != labels[counts.argmax()]) | (len(labels) == 1)
        self.wrong += float(weights[got != want].sum())
        self.counted += float(weights.sum())

    @property
    def error(self) -> float:
        return self.wrong / (self.counted or 1)

    @property
    def cosine(self) -> float:
        """That of two quantities with this relative error, so that one threshold serves both."""
        return 1 - self.error**2 / 2
