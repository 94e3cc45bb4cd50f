"""How far the kmodel's answer is from the float model's. It needs no labels, and picks the samples to show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from compiler.tasks.answers import Answer, Objects, overlap

CONFIDENT = 0.25
"""The score from which Ultralytics shows an object."""
SAME_PLACE, NEAR_SCORE = 0.5, 0.1
"""An object's twin overlaps it by the first, and has a score within the second, or a confident one."""


class Likeness(NamedTuple):
    agreed: float
    total: float
    """Of classes, confident objects or pixels."""
    distance: float
    """It ranks the samples, and grows with differences that change no answer too."""


def likeness(ours: Answer, theirs: Answer) -> Likeness:
    if isinstance(ours, Objects) and isinstance(theirs, Objects):
        return Likeness(*map(sum, zip(_found_in(ours, theirs), _found_in(theirs, ours), strict=True)))
    assert isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
    if ours.ndim == 1:
        same = bool(ours.argmax() == theirs.argmax())
        return Likeness(same, 1, float(np.abs(ours - theirs).sum()) + 2 * (not same))
    shown = theirs >= 0
    agreed, count = int((shown & (ours == theirs)).sum()), int(shown.sum())
    return Likeness(agreed, count, 1 - agreed / max(count, 1))


def _found_in(some: Objects, others: Objects) -> Likeness:
    agreed, distance, confident = 0, 0.0, np.flatnonzero(some.scores >= CONFIDENT)
    for at in confident:
        overlaps = overlap(some.boxes[at], others.boxes) * (others.classes == some.classes[at])
        twins = np.flatnonzero(overlaps >= SAME_PLACE)
        score, closeness = (others.scores[twins[0]], overlaps[twins[0]]) if len(twins) else (0, 0)
        found = bool(len(twins)) and score >= min(CONFIDENT, some.scores[at] - NEAR_SCORE)
        agreed += found
        distance += float(abs(some.scores[at] - score) + some.scores[at] * (1 - closeness) + (not found))
    return Likeness(agreed, len(confident), distance)
