"""A sample with both models' answers, small enough to lie in the report."""

from __future__ import annotations

import base64
import io
from itertools import islice

import numpy as np
from PIL import Image

from compiler.calibration.decoding import decode
from compiler.calibration.files import File
from compiler.evaluation.agreement import CONFIDENT
from compiler.report.schema import Found, ShownAnswer, Task
from compiler.tasks.answers import Answer, Objects

LONGEST_SIDE, JPEG_QUALITY = 480, 80
MOST_CLASSES, MOST_OBJECTS = 5, 50
MASK_COLOURS = "e6194b", "3cb44b", "ffe119", "4363d8", "f58231", "911eb4", "42d4f4", "f032e6", "bfef45", "469990"
"""By class number, round and round."""


def thumbnail(file: File) -> tuple[str, tuple[int, int]]:
    """A data URL, and its width and height."""
    photo = decode(file, 3, LONGEST_SIDE)
    pixels = np.stack([np.asarray(plane) for plane in photo.planes], 2)
    if pixels.dtype != np.uint8:
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return _data_url(image, "jpeg", quality=JPEG_QUALITY), image.size


def shown(answer: Answer, task: Task, photo: tuple[int, int], small: tuple[int, int]) -> ShownAnswer:
    """Positions become shares of the photo, whose size is `photo`. Masks are drawn at the size `small`."""

    def entry(kind: int, score: float, **shapes: np.ndarray | None) -> Found:
        name = task.class_names[kind] if 0 <= kind < len(task.class_names) else str(kind)
        lists = {key: points.astype(float).round(4).tolist() for key, points in shapes.items() if points is not None}
        return Found(class_number=kind, name=name, score=round(float(score), 4), **lists)

    if isinstance(answer, Objects):
        count = min(int((answer.scores >= CONFIDENT).sum()), MOST_OBJECTS)
        found = [
            entry(
                int(answer.classes[at]),
                answer.scores[at],
                box=answer.boxes[at] / np.tile(photo, 2),
                keypoints=None if answer.keypoints is None else answer.keypoints[at] / (*photo, 1),
                corners=None if answer.corners is None else answer.corners[at] / photo,
            )
            for at in range(count)
        ]
        if not answer.masks:
            return ShownAnswer(found=found)
        classes = np.full(small[::-1], -1)
        for mask, kind in zip(islice(answer.masks(small), count), answer.classes, strict=False):
            classes[mask & (classes < 0)] = kind
        return ShownAnswer(found=found, mask=_painted(classes, small))
    if answer.ndim == 1:
        best = np.argsort(-answer, kind="stable")[:MOST_CLASSES].tolist()
        return ShownAnswer(found=[entry(kind, answer[kind]) for kind in best if answer[kind] > 0])
    kinds, pixels = np.unique(answer[answer >= 0], return_counts=True)
    largest = np.argsort(-pixels, kind="stable")[:MOST_CLASSES]
    return ShownAnswer(
        found=[entry(int(kinds[at]), pixels[at] / pixels.sum()) for at in largest], mask=_painted(answer, small)
    )


def _painted(classes: np.ndarray, size: tuple[int, int]) -> str:
    """Transparent where the class is negative."""
    image = Image.fromarray(np.where(classes < 0, 0, classes % len(MASK_COLOURS) + 1).astype(np.uint8))
    image.putpalette(bytes.fromhex("000000" + "".join(MASK_COLOURS)))
    return _data_url(image.resize(size, Image.Resampling.NEAREST), "png", transparency=0)


def _data_url(image: Image.Image, format: str, **settings: int) -> str:
    image.save(data := io.BytesIO(), format, **settings)
    return f"data:image/{format};base64,{base64.b64encode(data.getvalue()).decode()}"
