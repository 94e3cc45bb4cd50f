"""Finds the model in what a user hands us, and names the things that are often taken for one."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

from compiler.errors import CompileError, quoted

MAX_MODEL_BYTES = (1 << 31) - 1
"""Protocol buffers and flatbuffers both end here. It also bounds all that a zip may unpack to."""
MAX_ZIP_ENTRIES = 10_000

_FROM_TORCH = "a PyTorch checkpoint. Export it with torch.onnx.export"
_FROM_KERAS = "a Keras or HDF5 file. Convert it with tf.lite.TFLiteConverter or tf2onnx"
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`, or download the file that it stands for",
    rb"(?i)\s*<(!doctype|html|head|\?xml|!--)": "an HTML or XML page. Download the raw file that the page shows",
    rb"LDMK": "a kmodel, which is already compiled. Give the model that it was made from",
    rb"\x80[\x02-\x05]": _FROM_TORCH,
    rb"\x89HDF": _FROM_KERAS,
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which holds only weights. Export the network to ONNX",
    rb"GGUF": "a GGUF file. Export the network to ONNX",
    rb"7767517": "an ncnn model. Give the model that it was converted from",
    rb"(?s).{4}ORTM": "in ONNX Runtime's own format. Give the .onnx file that it was converted from",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!|\xfd7zXZ|BZh|(?s:.{257})ustar": "a compressed archive. Unpack it, or use a zip",
    rb"\x89PNG|\xff\xd8\xff": "an image. Images go in the calibration data",
    rb"%PDF": "a PDF document. Give the model itself",
    rb"\x93NUMPY": "a NumPy array. Arrays go in the calibration data",
    rb'\s*[{\[]\s*["{]': "a JSON file. Give the model itself",
}
_ZIP_LOOKALIKES = {
    "data.pkl": _FROM_TORCH,
    "model.weights.h5": _FROM_KERAS,
    "saved_model.pb": "a TensorFlow SavedModel. Convert it with tf.lite.TFLiteConverter or tf2onnx",
}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

OpenNeighbour = Callable[[str], BinaryIO]
"""Opens a file that the model names, relative to the model. Raises CompileError."""


@dataclass(frozen=True)
class ModelFile:
    format: Literal["onnx", "tflite"]
    data: bytes
    open_neighbour: OpenNeighbour


def open_model(model: Path | bytes) -> ModelFile:
    """The format is told by content, never by the file's name."""
    data = model if isinstance(model, bytes) else _read(model)
    neighbours = _no_neighbours if isinstance(model, bytes) else neighbours_of(model)
    if data.startswith(b"PK") and data[4:8] != b"TFL3":
        data, neighbours = _unzip(data)
    if data[4:8] == b"TFL3":
        return ModelFile("tflite", data, neighbours)
    if not data:
        raise CompileError("The model file is empty. Download or export it again.")
    head = data[:512].removeprefix(b"\xef\xbb\xbf")
    for pattern, what in _LOOKALIKES.items():
        if re.match(pattern, head):
            raise _not_a_model(what)
    return ModelFile("onnx", data, neighbours)


def _not_a_model(what: str) -> CompileError:
    return CompileError(f"The model file is not ONNX or TFLite: it is {what}.")


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise CompileError(f'The model "{path.name}" is over the limit of 2 GiB.')
        return path.read_bytes()
    except OSError as error:
        raise CompileError(f'The model "{path}" cannot be read: {error.strerror}.') from None


def _no_neighbours(location: str) -> BinaryIO:
    raise CompileError(
        f'The model keeps its weights in "{location}", which did not come with it. '
        "Keep that file beside the model, or put both in one zip."
    )


def relative_name(location: str) -> str:
    """A name in the model, as a POSIX path within its folder. Raises CompileError."""
    path = posixpath.normpath(location.replace("\\", "/"))
    if re.match(r"/|\.\.(/|$)|\w:", path) or "\0" in path:
        raise CompileError(
            f'The model keeps its weights in "{location}", which is outside its own folder. '
            "Save it again with the weights beside it."
        )
    return path


def neighbour_path(model: Path, location: str) -> Path:
    """The real file behind a name in the model, which need not exist. Raises CompileError, OSError or RuntimeError.

    A model from a stranger must not make us read the user's other files. So a link may lead only to where the model
    itself really lies, or into the blobs of a cache such as Hugging Face's. An upload never holds a link.
    """
    path = (model.parent / relative_name(location)).resolve()
    homes = model.parent.resolve(), model.resolve().parent
    if any(map(path.is_relative_to, homes)) or "blobs" in path.parent.parts[-2:]:
        return path
    raise CompileError(
        f'The model keeps its weights in "{location}", a link to "{path}", which is outside its own folder. '
        "If those are its weights, put a copy of them in place of the link."
    )


def neighbours_of(model: Path) -> OpenNeighbour:
    def open_neighbour(location: str) -> BinaryIO:
        try:
            path = neighbour_path(model, location)
            return path.open("rb") if path.is_file() else _no_neighbours(location)
        except (OSError, RuntimeError) as error:
            raise CompileError(f'The weights in "{location}" cannot be read: {error}.') from None

    return open_neighbour


def _unzip(data: bytes) -> tuple[bytes, OpenNeighbour]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _ZIP_ERRORS as error:
        raise CompileError(f"The model is a zip that is damaged or cut short ({error}). Make it again.") from None
    entries = archive.infolist()
    if len(entries) > MAX_ZIP_ENTRIES or sum(entry.file_size for entry in entries) > MAX_MODEL_BYTES:
        raise CompileError(f"The model's zip is over the limit of {MAX_ZIP_ENTRIES:,} files or 2 GiB unpacked.")
    paths = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in entries}
    files = {path: entry for path, entry in paths.items() if not path.name.startswith("._")}
    models = [path for path in files if path.suffix.lower() in (".onnx", ".tflite") and files[path].file_size]
    if not models:
        kinds = (_ZIP_LOOKALIKES[path.name] for path in files if path.name in _ZIP_LOOKALIKES)
        raise _not_a_model(next(kinds, "a zip with no .onnx or .tflite file in it"))
    if len(models) > 1:
        raise CompileError(f"The zip holds several models: {quoted(list(map(str, models)))}. Keep one.")
    unpacked: dict[PurePosixPath, bytes] = {}

    def read(path: PurePosixPath) -> bytes:
        try:
            with archive.open(files[path]) as member:
                return member.read(files[path].file_size)
        except _ZIP_ERRORS as error:
            raise CompileError(f'"{path}" cannot be read from the zip ({error}). Make the zip again.') from None

    def open_neighbour(location: str) -> BinaryIO:
        path = models[0].parent / relative_name(location)
        if path not in files:
            return _no_neighbours(location)
        if path not in unpacked:
            unpacked[path] = read(path)
        return io.BytesIO(unpacked[path])

    return read(models[0]), open_neighbour
