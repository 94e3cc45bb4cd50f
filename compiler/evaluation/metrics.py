"""Each task's metrics, tallied one sample at a time. A sample leaves only a few numbers behind."""

from __future__ import annotations

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from compiler.report.schema import Task
from compiler.tasks.answers import Objects

Size = tuple[int, int]
MOST_PER_CLASS = 100
"""Of a photo's detections, as COCO counts them."""
MOST_MASKS = 100
"""Of a photo's masks, which are slow to draw."""
ROTATED_SIDE = 4096
"""Rotated boxes are compared as masks, on a photo that is enlarged to this, where one pixel hardly counts."""
PERSON_KEYPOINTS, PERSON_SHARE = 17, 0.53
"""COCO's tolerances are for a person's joints, and scale with the area of a mask: about this share of its box."""


class Tally(Protocol):
    def add(self, answer: Any, truth: Any, size: Size) -> None:
        """`size` is the photo's as the model sees it, and the one at which masks are compared."""

    def results(self) -> dict[str, float]: ...


def tallies_for(task: Task) -> list[Tally]:
    if task.name in ("classify", "semantic"):
        return [TopK() if task.name == "classify" else PixelOverlap()]
    kinds = {"detect": ["box"], "segment": ["box", "mask"], "pose": ["box", "keypoint"], "obb": ["rotated"]}
    return [Precision(kind) for kind in kinds[task.name]]


class TopK:
    def __init__(self) -> None:
        self._ranks: Counter[int] = Counter()
        self._classes = 0

    def add(self, answer: np.ndarray, truth: np.ndarray, size: Size) -> None:
        self._ranks[np.argsort(-answer, kind="stable").tolist().index(truth.argmax())] += 1
        self._classes = len(answer)

    def results(self) -> dict[str, float]:
        tops = (1, 5) if self._classes > 5 else (1,)
        return {f"top{k}": sum(self._ranks[rank] for rank in range(k)) / self._ranks.total() for k in tops}


class PixelOverlap:
    """Over the pixels that have a label and that the frame shows."""

    def __init__(self) -> None:
        self._shared: Counter[int] = Counter()
        self._either: Counter[int] = Counter()
        self._pixels = 0

    def add(self, answer: np.ndarray, truth: np.ndarray, size: Size) -> None:
        counted = (truth >= 0) & (answer >= 0)
        ours, theirs = answer[counted], truth[counted]
        self._shared += _counts(ours[ours == theirs])
        self._either += _counts(ours) + _counts(theirs[ours != theirs])
        self._pixels += len(ours)

    def results(self) -> dict[str, float]:
        shares = [self._shared[kind] / either for kind, either in self._either.items()]
        return {
            "miou": sum(shares) / max(len(shares), 1),
            "pixel_accuracy": self._shared.total() / max(self._pixels, 1),
        }


def _counts(classes: np.ndarray) -> Counter[int]:
    return Counter(dict(zip(*(part.tolist() for part in np.unique(classes, return_counts=True)), strict=True)))


class Precision:
    """COCO's mean average precision, by pycocotools.

    That library would keep every detection of the set. Here it matches one photo at a time, of which only scores and
    hits are kept. At the end it is given those as one large photo for each class, to draw the curves from.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._scores: dict[int, bytearray] = defaultdict(bytearray)
        self._outcomes: dict[int, bytearray] = defaultdict(bytearray)
        """For each detection and each threshold of overlap: 0 for a miss, 1 for a hit, 2 or 3 if it is ignored."""
        self._objects: Counter[int] = Counter()

    def add(self, answer: Objects, truth: Objects, size: Size) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            found, labelled = list(self._rows(answer, size, MOST_MASKS)), list(self._rows(truth, size, None))
            matcher = self._evaluator(sorted({row["category_id"] for row in found + labelled}), MOST_PER_CLASS)
            matcher.cocoDt, matcher.cocoGt = _photo_of(found, size), _photo_of(labelled, size)
            if truth.keypoints is not None and (count := truth.keypoints.shape[1]) != PERSON_KEYPOINTS:
                matcher.params.kpt_oks_sigmas = np.full(count, 1 / count)
            matcher.evaluate()
        for matched in filter(None, matcher.evalImgs):
            kind = int(matched["category_id"])
            self._scores[kind] += np.array(matched["dtScores"], np.float32).tobytes()
            self._outcomes[kind] += ((matched["dtMatches"] > 0) + 2 * matched["dtIgnore"]).T.astype(np.uint8).tobytes()
            self._objects[kind] += int((matched["gtIgnore"] == 0).sum())

    def results(self) -> dict[str, float]:
        curves = self._evaluator(sorted(self._scores), 1 << 62)
        curves._paramsEval, curves.evalImgs = curves.params, []
        for kind in curves.params.catIds:
            outcomes = np.frombuffer(self._outcomes[kind], np.uint8).reshape(-1, len(curves.params.iouThrs)).T
            whole = {
                "dtScores": np.frombuffer(self._scores[kind], np.float32),
                "gtIgnore": np.zeros(self._objects[kind]),
            }
            curves.evalImgs.append(whole | {"dtMatches": outcomes & 1, "dtIgnore": outcomes >> 1})
        with contextlib.redirect_stdout(io.StringIO()):
            curves.accumulate()
        precision, prefix = curves.eval["precision"], f"{self._kind}_" * (self._kind in ("mask", "keypoint"))
        means = (float(some[some > -1].mean()) if (some > -1).any() else 0.0 for some in (precision[0], precision))
        return dict(zip((f"{prefix}map50", f"{prefix}map50_95"), means, strict=True))

    def _evaluator(self, classes: list[int], most: int) -> COCOeval:
        evaluator = COCOeval(iouType={"box": "bbox", "keypoint": "keypoints"}.get(self._kind, "segm"))
        settings = evaluator.params
        settings.imgIds, settings.catIds, settings.maxDets, settings.areaRng = [0], classes, [most], [[0, np.inf]]
        return evaluator

    def _rows(self, objects: Objects, size: Size, most_masks: int | None) -> Iterator[dict[str, Any]]:
        shapes = self._shapes(objects, size, most_masks)
        for number, (box, score, kind, shape) in enumerate(
            zip(objects.boxes.tolist(), objects.scores.tolist(), objects.classes.tolist(), shapes, strict=False), 1
        ):
            bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
            area = bbox[2] * bbox[3] * (PERSON_SHARE if self._kind == "keypoint" else 1)
            yield {"id": number, "image_id": 0, "category_id": kind, "score": score, "bbox": bbox, "area": area} | shape

    def _shapes(self, objects: Objects, size: Size, most_masks: int | None) -> Iterator[dict[str, Any]]:
        plain = {"iscrowd": 0}
        if self._kind == "mask" and objects.masks:
            masks = islice(objects.masks(size), most_masks)
            return (plain | {"segmentation": rle.encode(np.asfortranarray(mask, np.uint8))} for mask in masks)
        if self._kind == "keypoint" and objects.keypoints is not None:
            listed = ((points.ravel().tolist(), np.count_nonzero(points[:, 2])) for points in objects.keypoints)
            return (plain | {"keypoints": points, "num_keypoints": seen} for points, seen in listed)
        if objects.corners is not None:
            # The photo lies in the middle of the canvas, so that corners outside it count too.
            polygons = ((objects.corners / max(size) + 0.5) * ROTATED_SIDE).reshape(-1, 1, 8).tolist()
            canvas = 2 * ROTATED_SIDE
            return (plain | {"segmentation": rle.frPyObjects(polygon, canvas, canvas)[0]} for polygon in polygons)
        return (plain for _ in objects.scores)


def _photo_of(rows: list[dict[str, Any]], size: Size) -> COCO:
    photo = COCO()
    photo.dataset = {"images": [{"id": 0, "width": size[0], "height": size[1]}], "categories": [], "annotations": rows}
    photo.createIndex()
    return photo
