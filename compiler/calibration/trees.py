"""Where the paths in a listing are looked up: among the files that came with it, or on the user's own disk."""

from __future__ import annotations

import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compiler.calibration.files import File, Finder
from compiler.errors import CompileError

Entry = tuple[str, File]
"""A file with its path in the tree."""
MAX_PATH_LENGTH, MAX_PATH_DEPTH = 4096, 16


class Pool:
    """Files that came together, by their paths."""

    remedy = "Put it in one zip with the files that it names"

    def __init__(self, named: Sequence[Entry]) -> None:
        self._named = sorted(((posixpath.normpath(path), file) for path, file in named), key=lambda pair: pair[0])
        self._paths = [path for path, _ in self._named]

    def file(self, path: str) -> File | None:
        found = self._between(path, f"{path}\0")
        if len(found) > 1:
            raise CompileError(f'several files are called "{path}". {self.remedy}')
        return found[0][1] if found else None

    def under(self, folder: str) -> list[Entry]:
        entries = self._named if folder in ("", ".") else self._between(f"{folder}/", f"{folder}0")
        return sorted(entries, key=lambda entry: entry[1].label.split("/"))

    def _between(self, first: str, end: str) -> list[Entry]:
        return self._named[bisect_left(self._paths, first) : bisect_left(self._paths, end)]


class Disk:
    """For a listing that the user names on their own machine."""

    remedy = "Paths start at the folder that holds it"

    def __init__(self, finder: Finder) -> None:
        self._finder = finder

    def file(self, path: str) -> File | None:
        # Path.is_file would raise on a name that is too long.
        return replace(File.at(Path(path)), label=path) if os.path.isfile(path) else None  # noqa: PTH113

    def under(self, folder: str) -> list[Entry]:
        files = self._finder.find(Path(folder)) if os.path.isdir(folder) else ()  # noqa: PTH112
        return [(posixpath.join(folder, file.label), file) for file in files]


def places(given: str, folder: str) -> Iterator[str]:
    """Where a path in a listing may lead: as it stands, then with ever fewer of its leading folders."""
    path = given.strip().strip('"').replace("\\", "/")
    if len(path) <= MAX_PATH_LENGTH:
        parts = path.split("/")[-MAX_PATH_DEPTH:]
        for tail in (path, *("/".join(parts[start:]) for start in range(len(parts)) if parts[start])):
            yield posixpath.normpath(tail if Path(tail).is_absolute() else posixpath.join(folder, tail))  # also C:/


def contents(file: File, limit: int) -> bytes:
    if file.size > limit:
        raise CompileError(f"it is over the limit of {limit >> 10:,} KiB for a file of its kind")
    with file.open() as stream:
        return stream.read(file.size)
