"""Reads a bundle or a kit as a user hands it back: a folder or a zip, perhaps with another folder around it."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from compiler.errors import CompileError
from service.board.scripts import Members

MAX_FILES, MAX_BYTES = 5000, 2 << 30
_OURS = re.compile(r"((sample|kpuforge_board|items/\d+(/sample)?)/)?\w[\w.-]*", re.ASCII)
"""The paths that our folders have. It leaves out hidden files, and any that would lie elsewhere on a board."""
_DAMAGE = (OSError, EOFError, RuntimeError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def read_folder(path: Path, landmark: str, what: str) -> Members:
    """The files beside `landmark` and below it. Raises CompileError."""
    try:
        with ExitStack() as resources:
            found = _in_folder(path) if path.is_dir() else _in_zip(resources.enter_context(zipfile.ZipFile(path)))
            tops = [name.removesuffix(landmark) for name in found if f"/{name}".endswith(f"/{landmark}")]
            if not tops:
                raise CompileError(f'"{path}" is not {what}: it has no {landmark}.')
            top = min(tops, key=len)
            if rivals := [other for other in tops if other != top and other.count("/") == top.count("/")]:
                raise CompileError(f'"{path}" holds both "{top}" and "{rivals[0]}". Give one of them.')
            inside = {name.removeprefix(top): file for name, file in found.items() if name.startswith(top)}
            inside = {name: file for name, file in inside.items() if _OURS.fullmatch(name)}
            if len(inside) > MAX_FILES or sum(size for size, _ in inside.values()) > MAX_BYTES:
                raise CompileError(f'"{path}" is over the limit of {MAX_FILES:,} files or {MAX_BYTES >> 30} GB.')
            return {name: read() for name, (_, read) in sorted(inside.items())}
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise CompileError(f'Cannot read "{path}": {reason}. Give {what}, as a folder or a zip.') from None


def _in_folder(folder: Path) -> dict[str, tuple[int, Callable[[], bytes]]]:
    paths = (path for depth in range(1, 6) for path in folder.glob("/".join("*" * depth)) if path.is_file())
    return {path.relative_to(folder).as_posix(): (path.stat().st_size, path.read_bytes) for path in paths}


def _in_zip(archive: zipfile.ZipFile) -> dict[str, tuple[int, Callable[[], bytes]]]:
    members = (member for member in archive.infolist() if not member.is_dir())
    return {m.filename.replace("\\", "/"): (m.file_size, partial(archive.read, m)) for m in members}
