"""Fills in a bundle's app for CanMV. All that comes from the user goes in settings.json, and none of it in a script."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from compiler.report.schema import Frame, Task
from service.board.sample import stored
from service.board.scripts import ULAB_AXES, ULAB_TYPES, Members, as_json
from service.text import printable

CAMERA_SIZES = (640, 360), (1280, 720), (1920, 1080)
CANMV_FILL, CANMV_STRIDES, CANMV_PROTOTYPES = 128, (8, 16, 32), 32
ADJUSTABLE = {"display": "auto", "least_score": 0.25, "most_overlap": 0.45, "most_objects": 50}


def app_files(report: dict[str, Any], sample: dict[str, Any], members: Members) -> tuple[dict[str, str], Members]:
    """The scripts that suit the model, by their names in the bundle and in canmv/, and the files that they read."""
    if not _suits_a_camera(report, sample):
        return {"main.py": "minimal.py"}, {"settings.json": as_json({"state": state_positions(report)})}
    task, frame = Task(**report["task"]), Frame(**report["frame"])
    (image,), outputs = sample["inputs"], sample["outputs"]
    is_plain = (image["dtype"], frame.layout, frame.channels) == ("uint8", "NCHW", [0, 1, 2])
    is_plain = is_plain and np.allclose(frame.gain, 1) and np.allclose(frame.offset, 0)
    limits = None if image["dtype"] == "float32" else np.iinfo(image["dtype"])
    settings = ADJUSTABLE | {
        "camera_size": next((size for size in CAMERA_SIZES if _covers(size, frame)), CAMERA_SIZES[-1]),
        "canmv_class": _canmv_class(task, frame, outputs, members) if is_plain else None,
        "labels": labels(report),
        "task": task.model_dump(exclude={"class_names"}),
        "frame": frame.model_dump(),
        "takes_planes": is_plain,
        "input_dtype": image["dtype"],
        "input_limits": limits and (limits.min, limits.max),
        "outputs": [{"dtype": port["dtype"], "shape": port["shape"]} for port in outputs],
    }
    made = {"settings.json": as_json(settings), "photo.jpg": _photo(stored(image, members), frame)}
    return {"main.py": "camera.py", "photo.py": "photo.py"}, made


def labels(report: dict[str, Any]) -> list[str]:
    """Each on one line."""
    return [printable(name).replace("\n", " ") for name in (report.get("task") or {}).get("class_names", [])]


def state_positions(report: dict[str, Any]) -> list[dict[str, Any]]:
    names = {side: [port["name"] for port in report[f"{side}s"]] for side in ("input", "output")}
    return [pair | {side: names[side].index(pair[side]) for side in names} for pair in report.get("state", [])]


def _suits_a_camera(report: dict[str, Any], sample: dict[str, Any]) -> bool:
    if not (report.get("task") and report.get("frame") and sample["outputs"]):
        return False
    task, (image,) = report["task"], sample["inputs"]
    read = [sample["outputs"][task[key]] for key in ("output", "prototypes") if task[key] is not None]
    types = (*ULAB_TYPES, "int32", "int64") if task["head"] == "labels" else ULAB_TYPES
    is_readable = all(port["dtype"] in types and len(port["shape"]) <= ULAB_AXES for port in read)
    return is_readable and image["dtype"] in ULAB_TYPES and len(image["shape"]) == ULAB_AXES


def _covers(camera: tuple[int, int], frame: Frame) -> bool:
    """Whether the frame can be filled without enlarging."""
    sides = [have >= want for have, want in zip(camera, frame.size, strict=True)]
    return any(sides) if frame.fit == "letterbox" else all(sides)


def _canmv_class(task: Task, frame: Frame, outputs: list[dict[str, Any]], members: Members) -> str | None:
    """The class of CanMV's libs.YOLO that fits. Its decoders check nothing, and read memory by these assumptions."""
    width, height = frame.size
    rows = sum((width // stride) * (height // stride) for stride in CANMV_STRIDES)
    if task.head == "anchors" and task.channels_first:
        name, table = "YOLOv8", stored(outputs[task.output], members)[0].T
    elif task.head == "objectness" and not task.channels_first and task.name in ("detect", "segment"):
        name, table, rows = "YOLOv5", stored(outputs[task.output], members)[0], 3 * rows
    else:
        return None
    assumptions = (
        (frame.fit, frame.fill, frame.inner_size) == ("letterbox", CANMV_FILL, frame.size),
        (task.output, len(table)) == (0, rows) and all(port["dtype"] == "float32" for port in outputs),
        table[:, :4].max() > 2,  # positions are in pixels
        task.name != "pose" or task.classes == 1,
        task.name != "segment" or list(outputs[-1]["shape"]) == [1, CANMV_PROTOTYPES, height // 4, width // 4],
    )
    return name if all(assumptions) else None


def _photo(fed: np.ndarray, frame: Frame) -> bytes:
    """The sample as a picture, so that photo.py runs before the user has put one there."""
    from PIL import Image

    values = fed[0].transpose(1, 2, 0) if frame.layout == "NCHW" else fed[0]
    pixels = np.rint((values - np.array(frame.offset)) / frame.gain).clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels[..., (frame.channels * 3)[:3]]).save(file, "JPEG", quality=92)
    return file.getvalue()
