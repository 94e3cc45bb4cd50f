"""Tells a model's task, and the layout of its head, from its metadata and the shapes of its outputs.

A detector's head is a table with a row for each candidate. YOLO has three kinds. `anchors` (v8 and later) has a centre,
a size and a score for each class. `objectness` (v5 and v7) has one more score, for whether anything is there. `listed`
(YOLO26, or `nms=True`) has the corners, score and class of the best few. Further columns hold the task's extra: mask
weights, keypoints or an angle.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.importers.metadata import Metadata
from compiler.ir.dims import highest
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.options import CompileOptions
from compiler.preprocess.layouts import IMAGE_CHANNELS, image_layout
from compiler.report.schema import Task

DETECTION = ("detect", "segment", "pose", "obb")
BOX, LISTED = 4, 6
MOST_LISTED = 1000
STRIDE_SETS = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)


def recognise(graph: Graph, layout: str, stated: Metadata, options: CompileOptions, expected: Metadata) -> Task | None:
    """`graph` is as the kmodel's caller sees it. `expected` is what the evaluation data suggests, if there is any."""
    if options.task == "other":
        return None
    names = tuple(options.class_names) or stated.class_names
    outputs = [
        y for name, y in zip(graph.output_names, graph.outputs, strict=True) if name not in options.state.values()
    ]
    frame, keypoints = _frame(graph, layout), stated.keypoints or expected.keypoints
    asked = options.task != "auto"
    kinds = [options.task] if asked else [stated.task, expected.task, _guess(outputs, frame, keypoints, names)]
    for kind in filter(None, kinds):
        classes = len(names or expected.class_names)
        if kind in DETECTION:
            found = _table(kind, outputs, frame, classes, keypoints) or _table(kind, outputs, frame, 0, keypoints)
        else:
            found = _scores(outputs) if kind == "classify" else _map(outputs, layout) if kind == "semantic" else None
        if found:
            places = {key: graph.outputs.index(y) for key, y in found.items() if isinstance(y, Node)}
            task = Task.model_validate({"name": kind} | found | places)
            return task.model_copy(update={"class_names": _fitting_names(task, options, stated, expected)})
    if asked:
        shapes = ", ".join(str(y.type) for y in outputs)
        raise CompileError(
            f'The outputs, {shapes}, are not those of the task "{options.task}" in a form that kpuforge reads. '
            'Set "task" to "other", which compares the outputs as numbers.',
            {"task": "other"},
        )
    return None


def _fitting_names(task: Task, options: CompileOptions, *others: Metadata) -> list[str]:
    if options.class_names and task.classes not in (None, len(options.class_names)):
        raise CompileError(
            f"class_names has {len(options.class_names)} names, but the model has {task.classes} classes."
        )
    lists = options.class_names, *(other.class_names for other in others)
    return list(next((names for names in lists if names and task.classes in (None, len(names))), ()))


def _frame(graph: Graph, layout: str) -> tuple[int, int] | None:
    """The height and width of the image that the network itself sees."""
    images = [x for x in graph.inputs if x.rank == 4]
    if len(images) != 1:
        return None
    x = next((node for node in graph.nodes if node.name == f"{images[0].name}_Letterbox"), images[0])
    sizes = dict(zip(image_layout(x.shape, layout), map(highest, x.shape), strict=True))
    return (sizes["H"], sizes["W"]) if sizes["C"] in IMAGE_CHANNELS else None


def _anchor_counts(frame: tuple[int, int] | None) -> set[int]:
    return {sum(-(-frame[0] // s) * -(-frame[1] // s) for s in strides) for strides in STRIDE_SETS} if frame else set()


def _guess(outputs: Sequence[Node], frame: tuple[int, int] | None, keypoints: object, names: Sequence[str]) -> str:
    """Only where the outputs leave little doubt: a vector may as well be an embedding, and a map a depth."""
    counts = _anchor_counts(frame)
    for y in (y for y in outputs if y.rank == 3 and frame):
        _, rows, columns = map(highest, y.shape)
        is_listed = rows <= MOST_LISTED and columns == LISTED and len(outputs) == 1
        if is_listed or rows / 3 in counts or (columns in counts and columns > rows > BOX):
            return "segment" if _prototypes(outputs) else "pose" if keypoints else "detect"
    if found := _scores(outputs):
        y = found["output"]
        while OPS[y.op].moves or y.op in ("quantize", "fake_quant", "dequantize", "cast"):
            y = y.inputs[0]
        return "classify" if y.op == "softmax" or len(names) == found["classes"] else ""
    return ""


def _scores(outputs: Sequence[Node]) -> dict[str, Any] | None:
    for y in outputs:
        if y.type.is_static and y.type.size == max(y.type.fixed_shape, default=1) and _is_real(y):
            return {"head": "scores", "output": y, "classes": max(y.type.size, 2)}  # one value is a yes or a no
    return None


def _map(outputs: Sequence[Node], layout: str) -> dict[str, Any] | None:
    for y in outputs:
        sizes = [highest(size) for size in y.shape]
        if y.rank in (3, 4) and not _is_real(y):
            return {"head": "labels", "output": y}
        if y.rank == 4:
            first = sizes[1] < sizes[3] or (sizes[1] == sizes[3] and layout == "NCHW")
            first = first if sizes[1] != sizes[2] != sizes[3] else sizes[1] != sizes[2]
            return {"head": "map", "output": y, "channels_first": first, "classes": max(sizes[1 if first else 3], 2)}
    return None


def _is_real(y: Node) -> bool:
    return y.dtype.kind == "f" or y.op == "quantize"


def _prototypes(outputs: Sequence[Node]) -> Node | None:
    return next((y for y in outputs if y.rank == 4), None) if len(outputs) == 2 else None


def _table(
    kind: str, outputs: Sequence[Node], frame: tuple[int, int] | None, classes: int, keypoints: tuple[int, int] | None
) -> dict[str, Any] | None:
    """`classes` is 0 if it is not known."""
    y, prototypes = next((y for y in outputs if y.rank == 3 and _is_real(y)), None), _prototypes(outputs)
    if y is None or frame is None or (kind == "segment" and prototypes is None):
        return None
    _, rows, columns = map(highest, y.shape)
    found: dict[str, Any] = {"output": y, "channels_first": rows < columns and columns in _anchor_counts(frame)}
    rows, columns = (columns, rows) if found["channels_first"] else (rows, columns)
    extra = int(kind == "obb")
    if kind == "segment" and prototypes:
        _, first, second, last = map(highest, prototypes.shape)
        extra = first if second * frame[1] == last * frame[0] else last  # the planes have the frame's proportions
        found["prototypes"] = prototypes
    elif kind == "pose":
        found["keypoints"] = keypoints = keypoints or ((columns - BOX - 1) // 3, 3)
        extra = keypoints[0] * keypoints[1]
    if rows / 3 in _anchor_counts(frame):
        found |= {"head": "objectness", "classes": columns - extra - BOX - 1}
    elif rows in _anchor_counts(frame):
        found |= {"head": "anchors", "classes": columns - extra - BOX}
    elif rows <= MOST_LISTED and columns == LISTED + extra:
        return found | {"head": "listed", "classes": classes or None}
    return found if found.get("classes", 0) > 0 and classes in (0, found["classes"]) else None
