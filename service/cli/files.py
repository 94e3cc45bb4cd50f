"""The files that a command reads and writes. Outputs appear whole and together, or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from compiler.errors import CompileError


@contextmanager
def _blaming(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(f'Cannot {verb} "{path}": {error.strerror}.') from None


def read(path: Path, limit: int = -1) -> bytes:
    with _blaming("read", path), path.open("rb") as file:
        return file.read(limit)


def make_folder(path: Path) -> None:
    with _blaming("make the folder", path):
        path.mkdir(parents=True, exist_ok=True)


def check_inputs(paths: Sequence[Path]) -> None:
    for path in paths:
        with _blaming("read", path):
            path.stat()


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None], to_make: Path | None = None) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace another file in use."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.is_dir():
            raise CompileError(f'Cannot write "{path}": it is a folder. Give a file name.')
        if not (path.parent.is_dir() or (to_make and to_make.resolve().is_relative_to(path.parent.resolve()))):
            raise CompileError(f'Cannot write "{path}": there is no folder "{path.parent}". Make it first.')
        if path.resolve() in taken and not path.is_char_device():
            raise CompileError(f'"{path}" is given twice, and would be overwritten. Give the output another name.')
        taken.add(path.resolve())


def check_folder(folder: Path, names: Iterable[str], landmark: str) -> None:
    """Files may be replaced only in a folder that an earlier run made, as `landmark` shows."""
    if not (folder / landmark).exists() and (taken := next((n for n in names if (folder / n).exists()), None)):
        raise CompileError(f'"{folder / taken}" is not kpuforge\'s, and would be overwritten. Name another folder.')


def in_folder(folder: Path, members: Mapping[str, bytes], landmark: str) -> dict[Path, bytes]:
    """Makes the folders, and gives the contents for `write_together`. The names may come from a server."""
    if stray := next((n for n in members if PureWindowsPath(n).anchor or ".." in PureWindowsPath(n).parts), None):
        raise CompileError(f'The file "{stray}" would lie outside "{folder}", so nothing was written.')
    check_folder(folder, members, landmark)
    for parent in {(folder / name).parent for name in members}:
        make_folder(parent)
    return {folder / name: content for name, content in members.items()}


def write_together(contents: Mapping[Path, bytes]) -> None:
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            with _blaming("write", path):
                if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
                    path.write_bytes(data)
                    continue
                drafts[path] = path.resolve().with_name(f".kpuforge-{os.getpid()}-{len(drafts)}.part")
                drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            with _blaming("write", path):
                draft.replace(path.resolve())
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
