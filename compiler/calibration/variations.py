"""Makes busy pictures out of the calibration samples, to show how far tensors go on scenes that the samples lack.

A fixed camera may give a hundred frames of one empty street. Most of a network's channels then never fire, and their
ranges would clip the first person who walks by. Overlapping discs and boxes of all sizes have the edges, corners and
contrasts of real photos (the "dead leaves" model: Lee, Mumford and Huang, 2001). Here each is cut from a sample, at
another zoom, contrast and colour.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.calibration.holdout import Sample
from compiler.calibration.scenes import colour_axis

LEAVES = 96
SMALLEST_LEAF, LARGEST_LEAF = 0.02, 0.35
"""Radii, as shares of the picture's sides."""
MOST_CONTRAST, MOST_ZOOM = 2.0, 3.0


def variations(samples: Sequence[Sample], count: int) -> list[Sample]:
    """None unless an input is a picture. Other inputs stay as they are in one of the samples."""
    samples, random = list(samples), np.random.default_rng(0)
    if not samples or all(colour_axis(x) is None for x in samples[0]):
        return []
    return [
        [_collage(x, [other[at] for other in samples], random) for at, x in enumerate(samples[number % len(samples)])]
        for number in range(count)
    ]


def _collage(base: np.ndarray, sources: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    axis = colour_axis(base)
    if axis is None:
        return base
    pictures = [np.moveaxis(x, axis, 3) for x in sources]
    low, high = min(float(x.min()) for x in sources), max(float(x.max()) for x in sources)
    low, high = (0, 255) if base.dtype == np.uint8 else (low, high)
    canvas = np.moveaxis(base, axis, 3).astype(np.float32)
    sides = np.array(canvas.shape[1:3])
    for radius in np.geomspace(LARGEST_LEAF, SMALLEST_LEAF, LEAVES):
        centre, radii = random.random(2) * sides, np.maximum(radius * sides * random.uniform(0.4, 1.2, 2), 1)
        starts, stops = np.maximum(centre - radii, 0).astype(int), np.minimum(centre + radii, sides).astype(int)
        rows, columns = np.arange(starts[0], stops[0]), np.arange(starts[1], stops[1])
        picture, zoom = pictures[random.integers(len(pictures))], MOST_ZOOM ** random.uniform(-1, 1)
        ys, xs = (
            (at * zoom + random.integers(n)).astype(int) % n
            for at, n in zip((rows, columns), picture.shape[1:3], strict=True)
        )
        leaf = picture[0, ys[:, None], xs].astype(np.float32)
        tint = random.random() + random.normal(0, 0.2, leaf.shape[2])
        leaf = (leaf - leaf.mean((0, 1))) * random.uniform(0, MOST_CONTRAST) + low + (high - low) * tint
        down, across = (rows - centre[0]) / radii[0], (columns - centre[1]) / radii[1]
        inside = (down[:, None] ** 2 + across**2 < random.choice((1, 2)))[..., None]  # 2 takes in the whole box
        canvas[:, rows[:, None], columns] = np.where(inside, leaf, canvas[:, rows[:, None], columns])
    return np.ascontiguousarray(np.moveaxis(canvas.clip(low, high), 3, axis), base.dtype)
