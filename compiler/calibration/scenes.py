"""Warns of calibration pictures that show the same few scenes again and again, as the frames of a fixed camera do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.calibration.holdout import Sample, evenly

LEAST_SIDE, MOST_COLOURS = 16, 4
EXAMINED = 32
THUMBNAIL = 8
SAME_SCENE = 0.1
"""Two thumbnails are of one scene if their squared distance is under this share of their own variance."""
ENOUGH_SCENES = 6
LEAST_REPEATS = 3
"""With fewer pictures of each scene, the set is only small, and leaving out a sample still shows what it lacks."""


def colour_axis(x: np.ndarray) -> int | None:
    """None unless `x` has the shape of a batch of pictures."""
    for axis, sides in ((1, x.shape[2:]), (3, x.shape[1:3])) if x.ndim == 4 and x.dtype.kind in "fiu" else ():
        if x.shape[axis] <= MOST_COLOURS and min(sides) >= LEAST_SIDE:
            return axis
    return None


def scene_warnings(samples: Sequence[Sample]) -> list[str]:
    scenes, picks = list[np.ndarray](), evenly(len(samples), EXAMINED)
    for index in picks:
        thumbnails = [_thumbnail(x, axis) for x in samples[index] if (axis := colour_axis(x)) is not None]
        if not thumbnails or len(scenes) == ENOUGH_SCENES:
            return []
        new = np.concatenate(thumbnails)
        if not any(np.mean((new - old) ** 2) <= SAME_SCENE * min(new.var(), old.var()) for old in scenes):
            scenes.append(new)
    if not 0 < len(scenes) <= min(len(picks) // LEAST_REPEATS, ENOUGH_SCENES - 1):
        return []
    return [
        f"The calibration pictures show only {f'{len(scenes)} scenes' if scenes[1:] else 'one scene'}. The ranges were "
        "made wider to allow for others, at some cost in precision, and the accuracy figures cannot show whether that "
        "is enough. Add pictures that differ more."
    ]


def _thumbnail(x: np.ndarray, axis: int) -> np.ndarray:
    """In grey, and without its mean: a scene stays the same when the light changes a little."""
    grey = x.mean((0, axis), dtype=float)
    rows, columns = (size // THUMBNAIL for size in grey.shape)
    blocks = grey[: rows * THUMBNAIL, : columns * THUMBNAIL].reshape(THUMBNAIL, rows, THUMBNAIL, columns).mean((1, 3))
    return (blocks - blocks.mean()).ravel()
