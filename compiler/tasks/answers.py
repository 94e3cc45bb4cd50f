"""From a model's outputs to its answer about one photo, in that photo's own pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from compiler.calibration.framing import Placement
from compiler.ir.graph import Graph
from compiler.ir.types import F32
from compiler.report.schema import Task
from compiler.tasks.recognising import BOX, LISTED

LEAST_SCORE, MOST_OBJECTS, SAME_OBJECT = 0.001, 300, 0.7
"""The settings under which Ultralytics validates: the floor of scores, the cap on boxes, and the overlap for NMS."""
NORMALISED = 2
"""Ultralytics' TFLite exports give positions as shares of the frame. No box in pixels stays below this everywhere."""


@dataclass(frozen=True)
class Objects:
    """Best first."""

    boxes: np.ndarray
    """[n, 4]: left, top, right and bottom."""
    scores: np.ndarray
    classes: np.ndarray
    keypoints: np.ndarray | None = None
    """[n, k, 3]: x, y and a score."""
    corners: np.ndarray | None = None
    """[n, 4, 2], of rotated boxes."""
    masks: Callable[[tuple[int, int]], Iterator[np.ndarray]] | None = None
    """Each object's, one at a time, over the whole photo at the given width and height."""


Answer = Objects | np.ndarray
"""A classifier's is its probabilities; a semantic model's, a class for each pixel."""


@dataclass(frozen=True)
class Reading:
    graph: Graph
    task: Task

    def answer(self, outputs: Sequence[np.ndarray], placement: Placement | None) -> Answer:
        values = self._real(outputs, self.task.output)
        if self.task.head == "scores":
            return _probabilities(values.ravel())
        assert placement
        if self.task.name == "semantic":
            return self._classes_by_pixel(values, placement)
        return self._objects(values[0].T if self.task.channels_first else values[0], outputs, placement)

    def _real(self, outputs: Sequence[np.ndarray], position: int) -> np.ndarray:
        y, values = self.graph.outputs[position], np.nan_to_num(outputs[position].astype(F32))
        return (values - y["zero"]) * np.float32(y["scale"]) if y.op == "quantize" else values

    def _classes_by_pixel(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        """Over the photo as large as the frame shows it. What the frame cuts off gets -1."""
        if self.task.head == "labels":
            labels = values[0].squeeze() if values.ndim == 4 else values[0]
        else:
            planes = values[0] if self.task.channels_first else values[0].transpose(2, 0, 1)
            is_share = planes.min() >= 0 and planes.max() <= 1
            labels = planes.argmax(0) if len(planes) > 1 else planes[0] > 0.5 * is_share
        found = _over_photo(labels.astype(F32) + 1, placement, shown_size(placement), Image.Resampling.NEAREST)
        return found.astype(np.int32) - 1

    def _objects(self, table: np.ndarray, outputs: Sequence[np.ndarray], placement: Placement) -> Objects:
        task, frame = self.task, np.array(placement.frame, F32)
        boxes, scores, classes, extra = _columns(table, task)
        unit = frame if np.abs(boxes).max(initial=0) <= NORMALISED else np.ones(2, F32)
        boxes = boxes * np.tile(unit, 2)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= LEAST_SCORE)]
        if task.head != "listed":
            shapes = np.c_[boxes, extra] if task.name == "obb" else _corners_of(boxes)
            order = _suppress(order, shapes, classes, _gaussian_overlap if task.name == "obb" else overlap)
        boxes, extra, size = boxes[order], extra[order], np.array(placement.photo, F32)

        def in_photo(points: np.ndarray) -> np.ndarray:
            return (points - np.array(placement.offset)) / np.array(placement.scale)

        if task.name == "obb":
            corners = in_photo(_rotated_corners(boxes, extra[:, 0]))
            return Objects(np.c_[corners.min(1), corners.max(1)], scores[order], classes[order], corners=corners)
        boxes = boxes if task.head == "listed" else _corners_of(boxes)
        boxes, keypoints, masks = in_photo(boxes.reshape(-1, 2, 2)).clip(0, size).reshape(-1, BOX), None, None
        if task.keypoints:
            points = extra.reshape(len(extra), *task.keypoints)
            seen = points[..., 2:] if task.keypoints[1] == 3 else np.ones((*points.shape[:2], 1), F32)
            unit = frame if np.abs(points[..., :2]).max(initial=0) <= NORMALISED else np.ones(2, F32)
            keypoints = np.concatenate([in_photo(points[..., :2] * unit), seen], 2)
        if task.prototypes is not None:
            planes = self._real(outputs, task.prototypes)[0]
            planes = planes if len(planes) == extra.shape[1] else planes.transpose(2, 0, 1)
            masks = lambda wanted: _masks(extra, planes, boxes / np.tile(size, 2), placement, wanted)  # noqa: E731
        return Objects(boxes, scores[order], classes[order], keypoints, masks=masks)


def shown_size(placement: Placement) -> tuple[int, int]:
    width, height = (max(round(side * scale), 1) for side, scale in zip(placement.photo, placement.scale, strict=True))
    return width, height


def _probabilities(values: np.ndarray) -> np.ndarray:
    is_share = values.min() >= 0 and values.max() <= 1
    if len(values) == 1:
        return np.r_[1 - values, values] if is_share else _probabilities(np.r_[-1, values - 1])
    powers = np.exp(values - values.max())
    return values if is_share else powers / powers.sum()


def _columns(table: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's box, best score, that score's class, and the rest."""
    if task.head == "listed":
        return table[:, :BOX], table[:, BOX], np.rint(table[:, BOX + 1]).astype(int), table[:, LISTED:]
    first = BOX + (task.head == "objectness")
    scores, extra = np.split(table[:, first:], [task.classes or 0], 1)
    return table[:, :BOX], scores.max(1) * (table[:, BOX] if first > BOX else 1), scores.argmax(1), extra


def _corners_of(centred: np.ndarray) -> np.ndarray:
    return np.c_[centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2]


def _rotated_corners(centred: np.ndarray, angles: np.ndarray) -> np.ndarray:
    along = np.c_[np.cos(angles), np.sin(angles)] * centred[:, 2:3] / 2
    across = np.c_[-np.sin(angles), np.cos(angles)] * centred[:, 3:] / 2
    return centred[:, None, :2] + np.stack([along + across, along - across, -along - across, across - along], 1)


def overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared + 1e-9)


def _gaussian_overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """ProbIoU (Llerena et al., 2021), as Ultralytics uses it: one less the Hellinger distance of two Gaussians."""
    x, y, width, height, angle = np.r_[box[None], others].astype(float).T
    cos, sin, long, short = np.cos(angle), np.sin(angle), width**2 / 12, height**2 / 12
    moments = np.stack([long * cos**2 + short * sin**2, long * sin**2 + short * cos**2, (long - short) * cos * sin])
    (xx, yy, xy), dx, dy = (moments[:, :1] + moments[:, 1:]) / 2, x[1:] - x[0], y[1:] - y[0]
    spread, own = xx * yy - xy**2 + 1e-9, np.sqrt(long[0] * short[0] * long[1:] * short[1:]) + 1e-9
    distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / spread / 8 + np.log(spread / own) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(0)))


def _suppress(
    order: np.ndarray, shapes: np.ndarray, classes: np.ndarray, overlaps: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Greedy non-maximum suppression, within each class."""
    kept: list[int] = []
    while len(order) and len(kept) < MOST_OBJECTS:
        best, order = order[0], order[1:]
        kept.append(best)
        rivals = classes[order] == classes[best]
        rivals[rivals] = overlaps(shapes[best], shapes[order[rivals]]) >= SAME_OBJECT
        order = order[~rivals]
    return np.array(kept, int)


def _masks(
    weights: np.ndarray, planes: np.ndarray, shares: np.ndarray, placement: Placement, size: tuple[int, int]
) -> Iterator[np.ndarray]:
    """An object's mask is where its weighted sum of the planes is positive, inside its box."""
    for row, (left, top, right, bottom) in zip(weights, np.rint(shares * np.tile(size, 2)).astype(int), strict=True):
        mask = np.zeros(size[::-1], bool)
        logits = _over_photo(np.tensordot(row, planes, 1), placement, size, Image.Resampling.BILINEAR)
        mask[top:bottom, left:right] = logits[top:bottom, left:right] > 0
        yield mask


def _over_photo(plane: np.ndarray, placement: Placement, size: tuple[int, int], how: Image.Resampling) -> np.ndarray:
    """`plane` covers the frame. The result covers the photo, with 0 where that lies outside the frame."""
    ratio = np.divide(plane.shape[::-1], placement.frame)
    start = np.multiply(placement.offset, ratio)
    extent = (*start, *(start + np.multiply(placement.photo, placement.scale) * ratio))
    return np.asarray(Image.fromarray(plane).transform(size, Image.Transform.EXTENT, extent, how))
