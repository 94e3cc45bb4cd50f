"""Holds a job's files to the server's limits, before the compiler reads them. Zips are judged by their indexes."""

from __future__ import annotations

import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

from compiler.calibration.files import File, Finder, blamed_on
from compiler.errors import CompileError
from compiler.evaluation.data_sets import as_evaluation
from workers.child import protocol
from workers.child.protocol import Request
from workers.limits import MB, Limits, named


class OverLimit(Exception):
    pass


def check_files(request: Request) -> None:
    limits = request.limits
    with ExitStack() as resources:
        finder = Finder(resources)  # It leaves out what the compiler will, such as __MACOSX.
        data = [file for path in request.calibration for file in finder.find(Path(path))]
        if len(data) > limits.max_files:
            raise OverLimit(
                f"The calibration data holds {len(data)} files, and this server allows {limits.max_files} "
                f"{named('max_files')}. A hundred varied samples are enough."
            )
        with as_evaluation():
            finder = Finder(resources)
            data += [file for path in request.evaluation for file in finder.find(Path(path))]
        model = _unzipped_size(File.at(Path(protocol.MODEL)))
        # The plain sizes first: to reach the index of an .npz in a zip, all of that .npz must be unpacked.
        _check_size(model + sum(file.size for file in data), limits)
        _check_size(model + sum(_unzipped_size(file) if file.suffix == ".npz" else file.size for file in data), limits)


def _unzipped_size(file: File) -> int:
    # If it is no sound zip, its reader says what is wrong with it, if anything.
    with suppress(CompileError), blamed_on(file.label), file.open() as stream, zipfile.ZipFile(stream) as archive:
        return max(file.size, sum(member.file_size for member in archive.infolist()))
    return file.size


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_unzipped_mb * MB:
        raise OverLimit(
            f"The upload unzips to {size / MB:.1f} MB, and this server allows {limits.max_unzipped_mb} MB "
            f"{named('max_unzipped_mb')}. Send fewer samples."
        )
