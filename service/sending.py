"""The client's files as the parts of a request. Each is read from disk as it is sent, and again for a retry."""

from __future__ import annotations

import io
import json
import mmap
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from compiler.errors import CompileError
from workers.limits import MB, Limits

Part = tuple[str, tuple[str | None, Any]]

_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x0f])")
"""How ONNX spells the entry that names a tensor's external data, up to the name's length."""


class _Unopened(io.RawIOBase):
    """It is open only while it is read: a folder may hold more photos than a process may have files open."""

    def __init__(self, size: int, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        self._size, self._opener, self._opened = size, opener, ExitStack()
        self._stream: IO[bytes] | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """httpx goes to the end to learn the size, and then back to the start."""
        self._opened.close()
        self._stream = None
        return self._size if whence == io.SEEK_END else 0

    def read(self, size: int = -1) -> bytes:
        self._stream = self._stream or self._opened.enter_context(self._opener())
        if not (chunk := self._stream.read(size)):
            self.seek(0)
        return chunk


def options_part(options: dict[str, Any], calibration: list[Path]) -> Part:
    """The server gets a data.yaml's photos and not the file, so it must be told to choose a preset."""
    from compiler.calibration.listings import names_a_data_set

    if options.get("preset") is None and names_a_data_set(calibration):
        options = options | {"preset": "auto"}
    return "options", (None, json.dumps(options).encode())


def file_part(field: str, path: Path) -> Part:
    """Raises OSError."""
    with path.open("rb") as file:
        if not file.seekable():  # a pipe
            return field, (path.name, file.read())
        return field, (path.name, _Unopened(file.seek(0, io.SEEK_END), lambda: path.open("rb")))


def model_part(path: Path, resources: ExitStack) -> Part:
    """A model that has external data travels in a zip with it."""
    if not (neighbours := _neighbours(path)):
        return file_part("model", path)
    packed = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in {"model.onnx": path, **neighbours}.items():
            with source.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member, MB)
    return "model", (path.name, packed)


def _neighbours(model: Path) -> dict[str, Path]:
    """Found by a search of its bytes, since parsing it would take twice its size in memory."""
    if not (model.is_file() and model.stat().st_size) or zipfile.is_zipfile(model):
        return {}
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = {
            data[found.end() : found.end() + _length(found[1])].decode(errors="replace").replace("\\", "/")
            for found in _LOCATION.finditer(data)
        }
    if not names:
        return {}
    from compiler.importers.files import neighbour_path, relative_name  # the importers are slow to load

    paths: dict[str, Path] = {}
    for name in sorted(filter(str.isprintable, names)):
        # Any other is left for the server to name as missing, or as outside the model's folder.
        with suppress(CompileError, OSError, RuntimeError):
            if (path := neighbour_path(model, name)).is_file():
                paths[relative_name(name)] = path
    return paths


def _length(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint))


def calibration_parts(source: Path, limits: Callable[[], Limits], resources: ExitStack) -> list[Part]:
    """The files that a local compile would read, in its order, so that both give the same kmodel."""
    from compiler.calibration.files import Finder
    from compiler.calibration.listings import find_rows, is_listing, packed

    if not (source.is_dir() or is_listing(source)):
        return [file_part("calibration", source)]
    allowed, rows = limits(), find_rows(source, Finder(resources), [])
    found = [file for row in rows for file in row]
    size = sum(file.size for file in found)
    if not found or len(found) > allowed.max_files or size > allowed.max_upload_mb * MB:
        raise CompileError(
            f'"{source}" holds {len(found)} files ({size // MB} MB). The server takes from 1 to '
            f"{allowed.max_files} files, of up to {allowed.max_upload_mb} MB in all."
        )
    if len(found) > len(rows):
        return [("calibration", (f"{source.stem}.zip", packed(rows)))]
    return [("calibration", (file.label, _Unopened(file.size, file.open))) for file in found]


def evaluation_part(sources: list[Path]) -> Part:
    from compiler.evaluation.data_sets import packed

    return "evaluation", ("evaluation.zip", packed(sources))
