"""The files that a command reads and writes. Outputs appear whole and together, or not at all."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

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
