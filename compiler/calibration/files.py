"""Finds the files of a calibration set in folders and zips, in a fixed order. Nothing is unpacked to disk."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from compiler.errors import CompileError

MAX_FILES = 100_000
MAX_UNPACKED_BYTES = 16 << 30
MAX_RATIO = 100
RATIO_FREE_BYTES = 256 << 20
"""Zips may unpack to this much at any ratio: masks and silence do pack a thousandfold."""

PHOTOS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pnm"}
ARRAYS = {".npy", ".npz", ".bin", ".raw"}
SOUNDS = {".wav"}

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_DAMAGE = (OSError, EOFError, ValueError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    label: str
    """What messages call it."""
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    @staticmethod
    def at(path: Path) -> File:
        return File(path.name, path.stat().st_size, partial(_open_file, path))

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.label).suffix.lower()

    @property
    def stem(self) -> str:
        return PurePosixPath(self.label).stem


@contextmanager
def blamed_on(label: str) -> Iterator[None]:
    """Puts the file's name before any complaint about it."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f'Calibration data "{label}": {error}.', error.fix) from None
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise CompileError(f'Calibration data "{label}" cannot be read: {reason}.') from None


class Finder:
    """Lists files, holds the whole set to the limits, and keeps its zips open on `stack`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._files = self._named = self._packed = self._unpacked = 0

    def find(self, path: Path) -> Iterator[File]:
        for found in self._walk(path) if path.is_dir() else [path]:
            label = found.relative_to(path).as_posix() if found != path else path.name
            with blamed_on(label if found != path or path.exists() else str(path)):
                size = found.stat().st_size
                if not found.is_file():
                    raise CompileError("it is not a regular file")
                self._packed += size
                files = [File(label, size, partial(_open_file, found))]
                if files[0].suffix == ".zip":
                    archive = self._stack.enter_context(zipfile.ZipFile(found))
                    files = [
                        File(f"{label}/{name}", member.file_size, partial(_unpacking, archive, member))
                        for name, member in self._members(archive)
                        if not any(map(_is_litter, name.split("/")))
                    ]
            yield from files

    def arrays_in(self, npz: File) -> dict[str, File]:
        with npz.open() as stream, zipfile.ZipFile(stream) as archive:
            return {
                name.removesuffix(".npy"): File(npz.label, member.file_size, partial(_open_member, npz, member))
                for name, member in self._members(archive)
            }

    def count_named(self, more: int) -> None:
        """A listing may name one file many times, so what it names has a limit of its own."""
        self._named += more
        if self._named > MAX_FILES:
            raise CompileError(f"it names over {MAX_FILES:,} files. A few hundred typical samples are enough")

    def _walk(self, root: Path) -> list[Path]:
        found: list[Path] = []
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if not _is_litter(name)]
            with blamed_on(root.name):
                self._count(len(names))
            found += [Path(folder, name) for name in names if not _is_litter(name)]
        return sorted(found, key=lambda path: path.parts)

    def _members(self, archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
        self._count(len(archive.infolist()))
        named = [(member.filename.replace("\\", "/"), member) for member in archive.infolist()]
        for _, member in named:
            if member.flag_bits & 1:
                raise CompileError("it is encrypted. Pack it again with no password")
            # Python unpacks the other methods with no bound on memory.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise CompileError("it uses an unusual compression method. Pack it again as a plain (deflate) zip")
            self._unpacked += member.file_size
        limit = min(MAX_UNPACKED_BYTES, max(RATIO_FREE_BYTES, MAX_RATIO * self._packed))
        if self._unpacked > limit:
            raise CompileError(
                f"it unpacks to {self._unpacked >> 20:,} MiB, over the limit of {limit >> 20:,} MiB for its size"
            )
        return sorted((pair for pair in named if not pair[0].endswith("/")), key=lambda pair: pair[0].split("/"))

    def _count(self, more: int) -> None:
        self._files += more
        if self._files > MAX_FILES:
            raise CompileError(f"the set has over {MAX_FILES:,} files. A few hundred typical samples are enough")


def _is_litter(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _LITTER


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _unpacking(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    stream: Any = archive.open(member)
    stream.MAX_SEEK_READ = 1 << 16  # by default a seek unpacks 16 MiB at a time
    return stream


@contextmanager
def _open_member(npz: File, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """With a handle of its own, so that reading several arrays in step never seeks backwards in a packed stream."""
    with npz.open() as stream, zipfile.ZipFile(stream) as archive, _unpacking(archive, member) as inner:
        yield inner
