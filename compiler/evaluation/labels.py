"""Reads a sample's labels, as the answer that a perfect model would give."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from compiler.calibration.decoding import open_photo
from compiler.calibration.files import File, blamed_on
from compiler.calibration.framing import Placement
from compiler.calibration.trees import contents
from compiler.errors import CompileError, quoted
from compiler.evaluation.data_sets import DataSet, Item
from compiler.report.schema import Task
from compiler.tasks.answers import Answer, Objects, shown_size

MAX_LABEL_BYTES = 16 << 20
IGNORED = 255
"""In a mask, a pixel that counts for no class."""
SLACK = 0.05
"""A position may lie this far outside the photo, as the corner of a rotated box often does."""


class Labels:
    """Of one set, for one task. Raises CompileError if they do not suit each other."""

    def __init__(self, data: DataSet, task: Task) -> None:
        self._task, self._class_of_folder = task, dict[str, int]()
        if task.name == "classify":
            self._class_of_folder = _folder_classes(sorted({item.folder for item in data.items} - {""}), task)
        elif data.has_label_files and (data.facts.task == "semantic") != (task.name == "semantic"):
            kind = "masks" if data.facts.task == "semantic" else "text files"
            raise CompileError(f'The evaluation data\'s labels are {kind}, which the task "{task.name}" cannot use.')
        self.exist = bool(self._class_of_folder) if task.name == "classify" else data.has_label_files
        self._renumbered = _by_name(data.facts.class_names, task.class_names)

    def of(self, item: Item, placement: Placement | None) -> Answer:
        if self._task.name == "classify":
            return np.eye(1, self._task.classes, self._class_of_folder[item.folder])[0]
        assert placement
        with blamed_on(item.labels.label if item.labels else item.path):
            if self._task.name == "semantic" and item.labels:
                return self._mask(item.labels, placement)
            return self._objects(list(_rows(item.labels)), np.array(placement.photo))

    def check(self, item: Item) -> None:
        """Text is cheap to read, so its mistakes are found before the compile."""
        if self.exist and item.labels and item.labels.suffix == ".txt" and self._task.name != "classify":
            with blamed_on(item.labels.label):
                self._objects(list(_rows(item.labels)), np.ones(2))

    def _classes(self, numbers: np.ndarray) -> np.ndarray:
        count = len(self._renumbered) or self._task.classes or np.inf
        if numbers.size and not 0 <= numbers.min() <= numbers.max() < count:
            raise CompileError(
                f"it has the class {numbers.max():g}, but the classes are numbered from 0 to {count - 1}"
            )
        return np.array(self._renumbered)[numbers.astype(int)] if self._renumbered else numbers.astype(int)

    def _mask(self, file: File, placement: Placement) -> np.ndarray:
        with open_photo(file) as mask:
            values = np.asarray(mask.resize(shown_size(placement), Image.Resampling.NEAREST)).astype(np.int32)
        if values.ndim == 3 and np.ptp(values[..., :3], 2).any():
            raise CompileError("it is in colour. Save masks with each pixel's class as its grey level or palette index")
        values = values[..., 0] if values.ndim == 3 else values
        if self._task.classes == 2 and not (values == 1).any():  # black and white
            return (values > 127).astype(np.int32)
        known = values != IGNORED
        values[known], values[~known] = self._classes(values[known]), -1
        return values

    def _objects(self, rows: list[np.ndarray], size: np.ndarray) -> Objects:
        task, scores, classes = self._task, np.ones(len(rows)), self._classes(np.array([row[0] for row in rows]))
        outlines = [self._outline(row[1:]) * size for row in rows]
        boxes = np.array([np.r_[points.min(0), points.max(0)] for points in outlines]).reshape(-1, 4)
        if task.name == "obb":
            return Objects(boxes, scores, classes, corners=np.array(outlines).reshape(-1, 4, 2))
        if task.keypoints:
            points = np.array([_keypoints(row[5:], task.keypoints[0]) for row in rows]).reshape(
                -1, task.keypoints[0], 3
            )
            return Objects(boxes, scores, classes, points * np.r_[size, 1])
        masks = (lambda wanted: _filled(outlines, wanted, size)) if task.name == "segment" else None
        return Objects(boxes, scores, classes, masks=masks)

    def _outline(self, values: np.ndarray) -> np.ndarray:
        """[points, 2], as shares of the photo. A box gives two corners."""
        name, count = self._task.name, len(values)
        if (name == "detect" and count == 4) or (name == "pose" and count > 4):
            points = values[:2] + np.outer([-0.5, 0.5], values[2:4])
        elif count % 2 == 0 and (count == 8 if name == "obb" else count >= 6 and name != "pose"):
            points = values.reshape(-1, 2)
        else:
            wanted = {"segment": "a polygon", "obb": "four corners", "pose": "a box and keypoints"}.get(name, "a box")
            raise CompileError(f'a line has {count} numbers after its class, but the task "{name}" needs {wanted}')
        if np.abs(points.mean(0) - 0.5).max() > 0.5 + SLACK:
            raise CompileError("a position lies outside the photo. Give shares of its width and height, not pixels")
        return points


def _rows(file: File | None) -> Iterator[np.ndarray]:
    text = contents(file, MAX_LABEL_BYTES).decode("utf-8-sig", errors="replace") if file else ""
    for number, line in enumerate(text.splitlines(), 1):
        try:
            row = np.array(line.split(), float)
        except ValueError:
            row = np.array([np.nan])
        if not np.isfinite(row).all():
            raise CompileError(f"line {number} is not numbers with spaces between them, in UTF-8")
        yield from [row] if len(row) else []


def _keypoints(values: np.ndarray, count: int) -> np.ndarray:
    if len(values) not in (2 * count, 3 * count):
        raise CompileError(f"a line has {len(values)} numbers after its box, but the model has {count} keypoints")
    points = values.reshape(count, -1)
    return points if points.shape[1] == 3 else np.c_[points, (points >= 0).all(1)]


def _filled(outlines: Sequence[np.ndarray], wanted: tuple[int, int], size: np.ndarray) -> Iterator[np.ndarray]:
    for points in outlines:
        canvas = Image.new("1", wanted)
        ImageDraw.Draw(canvas).polygon((points * wanted / size - 0.5).round().ravel().tolist(), fill=1)
        yield np.asarray(canvas)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip().casefold() or name


def _by_name(theirs: Sequence[str], ours: Sequence[str]) -> list[int]:
    """The model's class for each of the set's, if all their names are known to it; otherwise the numbers stand."""
    numbers = {_plain(name): number for number, name in enumerate(ours)}
    is_clear = len(numbers) == len(ours) and all(_plain(name) in numbers for name in theirs)
    return [numbers[_plain(name)] for name in theirs] if is_clear else []


def _folder_classes(folders: Sequence[str], task: Task) -> dict[str, int]:
    """By the model's names; else by a number that starts each folder's name; else in alphabetical order."""
    count, names = task.classes or 0, [_plain(name) for name in task.class_names]
    if all(names.count(_plain(folder)) == 1 for folder in folders):
        return {folder: names.index(_plain(folder)) for folder in folders}
    numbers = [int(match[0]) for folder in folders if (match := re.match(r"[0-9]{1,9}(?![0-9a-zA-Z])", folder))]
    if len(set(numbers)) == len(folders) and max(numbers) < count:
        return dict(zip(folders, numbers, strict=True))
    if len(folders) == count and not set(names) & set(map(_plain, folders)):
        return {folder: number for number, folder in enumerate(folders)}
    strangers = [folder for folder in folders if names.count(_plain(folder)) != 1]
    raise CompileError(
        f"The evaluation data has {len(folders)} folders, and the model {count} classes, so {quoted(strangers)} cannot "
        "be matched to any. Name each folder as its class or by its number, or list the classes in class_names. If "
        'the folders are not classes, set "task" to "other".'
    )
