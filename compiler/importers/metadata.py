"""What a model file says of its own task and classes. Odd entries are passed over: options can supply them."""

from __future__ import annotations

import ast
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

MAX_TEXT_BYTES = 4 << 20
_NAME_KEYS = ("names", "id2label", "class_names", "classes", "labels")
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Metadata:
    task: str = ""
    class_names: tuple[str, ...] = ()
    keypoints: tuple[int, int] | None = None
    """How many, and the values of each: x, y and perhaps a score."""
    author: str = ""
    image_size: tuple[int, int] | None = None
    """The height and width that it was exported for."""
    has_stride: bool = False

    @staticmethod
    def of(entries: Mapping[str, Any]) -> Metadata:
        """Ultralytics writes each value as Python would print it; others write JSON."""
        values = {key: _parsed(entries.get(key)) for key in (*_NAME_KEYS, "kpt_shape", "imgsz")}
        names = next(filter(None, (listed_names(values[key]) for key in _NAME_KEYS)), ())
        task, author = (text if isinstance(text := entries.get(key), str) else "" for key in ("task", "author"))
        keypoints, size = keypoint_shape(values["kpt_shape"]), _image_size(values["imgsz"])
        return Metadata(task, names, keypoints, author, size, "stride" in entries)


def listed_names(value: Any) -> tuple[str, ...]:
    """From a list, or from a mapping whose keys count from 0."""
    if isinstance(value, dict):
        by_text = {str(key): name for key, name in value.items()}
        value = [by_text.get(str(index)) for index in range(len(by_text))]
    is_list = isinstance(value, list | tuple) and all(isinstance(name, str | int) for name in value)
    return tuple(str(name).encode(errors="replace").decode() for name in value) if is_list else ()


def keypoint_shape(value: Any) -> tuple[int, int] | None:
    with suppress(*_UNREADABLE, OverflowError):
        count, width = map(int, value)
        if count > 0 and width in (2, 3):
            return count, width
    return None


def _image_size(value: Any) -> tuple[int, int] | None:
    with suppress(*_UNREADABLE, OverflowError):
        height, width = map(int, value)
        if min(height, width) > 0:
            return height, width
    return None


def tflite_metadata(data: bytes) -> Metadata:
    """A TFLite file may end in a zip, with Ultralytics' entries or with a label on each line of a text file."""
    entries: dict[str, Any] = {}
    with suppress(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, *_UNREADABLE):
        archive = zipfile.ZipFile(io.BytesIO(data))
        for member in archive.infolist()[:16]:
            if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                text = archive.open(member).read(MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
                if isinstance(found := _parsed(text), dict):
                    entries |= found
                elif "label" in member.filename.lower():
                    entries.setdefault("labels", text.strip().splitlines())
    return Metadata.of(entries)


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and len(value) <= MAX_TEXT_BYTES:
        for parse in json.loads, ast.literal_eval:
            with suppress(*_UNREADABLE):
                return parse(value)
    return value
