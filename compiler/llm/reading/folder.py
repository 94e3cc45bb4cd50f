"""A language model's files on disk: the ONNX file, with its weights and its tokenizer beside it."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from compiler.errors import CompileError, quoted
from compiler.importers.files import MAX_ZIP_ENTRIES
from compiler.llm.reading.ports import DECODER_FILE

MAX_UNPACKED_BYTES = 16 << 30
MAX_RATIO, RATIO_FREE_BYTES = 20, 256 << 20
"""Weights hardly pack at all. Small zips may unpack at any ratio."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@contextmanager
def on_disk(model: Path | bytes) -> Iterator[Path]:
    """The ONNX file. A zip is unpacked to a temporary folder, a piece at a time."""
    with tempfile.TemporaryDirectory(prefix="kpuforge-llm-") as scratch:
        if isinstance(model, bytes):
            data, model = model, Path(scratch, "model.onnx")
            model.write_bytes(data)
        try:
            with model.open("rb") as file:
                is_zip = file.read(2) == b"PK"
        except OSError as error:
            raise CompileError(f'The model "{model}" cannot be read: {error.strerror}.') from None
        try:
            model = _unpack(model, Path(scratch, "unpacked")) if is_zip else model
        except _DAMAGE as error:
            raise CompileError(f"The model is a zip that is damaged or cut short ({error}). Make it again.") from None
        yield model


def _unpack(path: Path, target: Path) -> Path:
    """Only the files beside the model come out, so no name in the zip can lead elsewhere."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        limit = min(MAX_UNPACKED_BYTES, max(RATIO_FREE_BYTES, MAX_RATIO * path.stat().st_size))
        if len(entries) > MAX_ZIP_ENTRIES or sum(entry.file_size for entry in entries) > limit:
            raise CompileError(
                f"The model's zip is over the limit of {MAX_ZIP_ENTRIES:,} files or {limit >> 20:,} MiB unpacked."
            )
        named = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in entries if not entry.is_dir()}
        files = {
            name: entry for name, entry in named.items() if name.name[:1] not in ("", ".") and ":" not in name.name
        }
        models = [name for name in files if name.suffix.lower() == ".onnx"]
        models = [name for name in models if name.name == DECODER_FILE] or models
        if len(models) != 1:
            raise CompileError(f"The zip must hold one .onnx file, but holds {quoted(list(map(str, models)))}.")
        target.mkdir()
        for name in (name for name in files if name.parent == models[0].parent):
            if files[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise CompileError(f'"{name}" is packed by an unusual method. Make a plain (deflate) zip.')
            with archive.open(files[name]) as source, (target / name.name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
    return target / models[0].name
