"""From a model's outputs to what it found. Arrays do the work that touches every candidate; Python does the rest."""

import math

import ulab.numpy as np

MOST_CANDIDATES = 300
TOP_CLASSES = 3
MAP_CELLS = 80
"""A map of classes is thinned to about this many cells across."""


class Found:
    """Positions are shares of the picture's width and height."""

    def __init__(self, number: int, score: float, box: list | None = None) -> None:
        self.number, self.score = number, score
        self.box = box
        """Left, top, right and bottom."""
        self.corners: list = []
        """Of a rotated box, as (x, y)."""
        self.keypoints: list = []
        """Each is (x, y, score)."""
        self.strokes: list = []
        """A mask, as stretches of rows: (left, top, right, bottom)."""


class Place:
    """Where the picture lies in the image that the network sees, which has `size` pixels."""

    def __init__(self, start: list, extent: list, size: list) -> None:
        self.start, self.extent, self.size = start, extent, size

    def point(self, x: float, y: float) -> tuple:
        return (x - self.start[0]) / self.extent[0], (y - self.start[1]) / self.extent[1]

    def box(self, left: float, top: float, right: float, bottom: float) -> list:
        return [min(max(share, 0), 1) for share in self.point(left, top) + self.point(right, bottom)]


def decode(output: object, settings: dict, place: Place) -> list:
    """`output` gives an output by its position."""
    task = settings["task"]
    values = output(task["output"])
    if task["head"] == "scores":
        return classes(values.flatten())
    if task["name"] == "semantic":
        return regions(values, task, place)
    _, rows, columns = values.shape
    table = values.reshape((rows, columns))
    prototypes = None if task["prototypes"] is None else output(task["prototypes"])
    return objects(table if task["channels_first"] else table.transpose(), prototypes, settings, place)


def classes(values: np.ndarray) -> list:
    are_shares = np.min(values) >= 0 and np.max(values) <= 1
    if len(values) == 1:  # a yes or a no
        values = np.array([1 - values[0], values[0]] if are_shares else [0, values[0]])
    if not are_shares:
        values = np.exp(values - np.max(values))
        values = values / np.sum(values)
    scores = values.tolist()
    best = sorted(range(len(scores)), key=lambda number: -scores[number])[:TOP_CLASSES]
    return [Found(number, scores[number]) for number in best]


def regions(values: np.ndarray, task: dict, place: Place) -> list:
    """Each class but 0, which is taken for the background. A class's score is its share of the cells."""
    shape = values.shape
    if task["head"] == "labels":
        height, width = shape[2:] if len(shape) == 4 and shape[1] == 1 else shape[1:3]
        labels = values
    else:
        count, height, width = shape[1:] if task["channels_first"] else (shape[3], shape[1], shape[2])
        planes = as_planes(values, count, task["channels_first"])
        are_shares = count == 1 and np.min(planes) >= 0 and np.max(planes) <= 1
        labels = np.argmax(planes, axis=0) if count > 1 else planes > 0.5 * are_shares
    step, found = max(1, width // MAP_CELLS), {}
    rows = labels.reshape((height, width))[::step, ::step].tolist()
    cell = step * place.size[0] / width, step * place.size[1] / height
    for number, stroke in strokes(rows, (0, 0), cell, place):
        one = found[number] = found.get(number) or Found(number, 0)
        one.strokes.append(stroke)
        one.score += (stroke[2] - stroke[0]) * (stroke[3] - stroke[1])
    return sorted(found.values(), key=lambda one: -one.score)


def as_planes(values: np.ndarray, count: int, channels_first: bool) -> np.ndarray:
    pixels = values.size // count
    return values.reshape((count, pixels)) if channels_first else values.reshape((pixels, count)).transpose()


def strokes(rows: list, first: tuple, cell: tuple, place: Place) -> list:
    """Each stretch of equal values but 0, with its place in the picture. `first` is the cell that `rows` start at."""
    found = []
    for y, row in enumerate(rows, first[1]):
        start, last = 0, 0
        for x, value in enumerate(row + [0], first[0]):
            if value != last:
                box = last and place.box(start * cell[0], y * cell[1], x * cell[0], (y + 1) * cell[1])
                if box and box[0] < box[2] and box[1] < box[3]:
                    found.append((int(last), box))
                start, last = x, value
    return found


def objects(table: np.ndarray, prototypes: object, settings: dict, place: Place) -> list:
    """`table` has a column for each candidate: its box, its scores, and the extra of its task."""
    task, kept = settings["task"], []
    is_listed, is_rotated = task["head"] == "listed", task["name"] == "obb"
    first = 5 if task["head"] == "objectness" else 4
    end = 6 if is_listed else first + task["classes"]
    best = table[4] if is_listed else np.max(table[first:end], axis=0) if end > first + 1 else table[first]
    scores = (best * table[4] if first == 5 else best).tolist()
    order = [index for index, score in enumerate(scores) if score > settings["least_score"]]
    # Ultralytics' TFLite exports give positions as shares of the frame.
    unit = place.size if np.max(table[:4]) <= 2 else (1, 1)
    overlap = rotated_overlap if is_rotated else upright_overlap
    for index in sorted(order, key=lambda index: -scores[index])[:MOST_CANDIDATES]:
        column = table[:, index].tolist()
        own = column[first:end]
        number = round(column[5]) if is_listed else own.index(max(own))
        x, y, w, h = (column[axis] * unit[axis % 2] for axis in range(4))
        if is_rotated:
            shape = x, y, w, h, column[end]
        else:
            shape = (x, y, w, h) if is_listed else (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        rivals = [] if is_listed else [other for one, other, _ in kept if one.number == number]
        if not any(overlap(shape, other) > settings["most_overlap"] for other in rivals):
            kept.append((Found(number, scores[index]), shape, column[end:]))
        if len(kept) == settings["most_objects"]:
            break
    for one, shape, extra in kept:
        if is_rotated:
            turn(one, [place.point(x, y) for x, y in corners(*shape)])
            continue
        one.box = place.box(*shape)
        if task["keypoints"]:
            one.keypoints = keypoints(extra, task["keypoints"][1], unit, place)
        if prototypes is not None:
            one.strokes = mask(extra, prototypes, shape, place)
    return [one for one, _, _ in kept]


def turn(one: Found, points: list) -> None:
    xs, ys = [x for x, _ in points], [y for _, y in points]
    one.corners, one.box = points, [min(xs), min(ys), max(xs), max(ys)]


def keypoints(values: list, width: int, unit: tuple, place: Place) -> list:
    if max(values[at] for at in range(0, len(values), width)) > 2:
        unit = 1, 1  # some exports leave them in pixels
    return [
        place.point(values[at] * unit[0], values[at + 1] * unit[1]) + (values[at + 2] if width == 3 else 1,)
        for at in range(0, len(values), width)
    ]


def mask(weights: list, prototypes: np.ndarray, box: tuple, place: Place) -> list:
    """It is where the weighted sum of the prototypes is positive, inside the box."""
    count, shape = len(weights), prototypes.shape
    channels_first = shape[1] == count
    height, width = shape[2:] if channels_first else shape[1:3]
    sums = np.dot(np.array(weights).reshape((1, count)), as_planes(prototypes, count, channels_first))
    cell = place.size[0] / width, place.size[1] / height
    left, top, right, bottom = (
        min(max(round(box[axis] / cell[axis % 2]), 0), (width, height)[axis % 2]) for axis in range(4)
    )
    if left >= right or top >= bottom:
        return []
    rows = (sums > 0).reshape((height, width))[top:bottom, left:right].tolist()
    return [stroke for _, stroke in strokes(rows, (left, top), cell, place)]


def corners(x: float, y: float, w: float, h: float, angle: float) -> list:
    cos, sin = math.cos(angle) / 2, math.sin(angle) / 2
    signs = (1, 1), (1, -1), (-1, -1), (-1, 1)
    return [(x + a * w * cos - b * h * sin, y + a * w * sin + b * h * cos) for a, b in signs]


def upright_overlap(a: tuple, b: tuple) -> float:
    """Intersection over union."""
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared + 1e-6)


def rotated_overlap(a: tuple, b: tuple) -> float:
    """ProbIoU, as Ultralytics uses it: each box is taken for a Gaussian."""
    xx = yy = xy = 0.0
    for _, _, w, h, angle in a, b:
        cos, sin, long, short = math.cos(angle), math.sin(angle), w * w / 24, h * h / 24
        xx, yy = xx + long * cos * cos + short * sin * sin, yy + long * sin * sin + short * cos * cos
        xy += (long - short) * cos * sin
    dx, dy, spread = a[0] - b[0], a[1] - b[1], max(xx * yy - xy * xy, 1e-6)
    own = math.sqrt(abs(a[2] * a[3])) * math.sqrt(abs(b[2] * b[3])) / 12 + 1e-6
    distance = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / spread / 8 + math.log(spread / own / own) / 2
    return 1 - math.sqrt(1 - math.exp(-min(max(distance, 0), 50)))
