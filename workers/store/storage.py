"""Bytes by name, in a folder or an S3 bucket. Every call has a deadline, and tells an outage from a lost file."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.asyn import sync

from workers.errors import SetupError, is_disk_full
from workers.limits import MB
from workers.outages import Away, Part
from workers.settings import Settings

_Result = TypeVar("_Result")

_CALL_SECONDS = 10
_LEAST_BYTES_A_SECOND = MB // 8
_TRIES, _PAUSE_SECONDS = 3, 0.1
_PART_BYTES = 5 * MB
"""The least that S3 takes. Its 10,000 parts then hold 48 GB."""
_PARTS_AT_ONCE = 3
_PIECE_BYTES = MB // 8
_MARK = ".kpuforge"
"""Lies in the folder. Without it, a disk that is no longer mounted would look as if every file were lost."""


class FileLost(Exception):
    """The storage answers, but the file is missing from it, or damaged."""


class _Reader(NamedTuple):
    read: Callable[[int], bytes]
    close: Callable[[], object]


class Storage:
    """Besides FileLost and Away, a call raises OSError if the disk is full, or if it alone keeps failing."""

    def __init__(self, fs: Any, root: str) -> None:
        self._fs, self.root = fs, root
        self._part = Part("storage", self._ping)
        self._proof = Part("storage", self._write_and_read)

    def check(self) -> None:
        """Raises Away unless it answers."""
        self._part.check()

    def prove(self) -> None:
        """Raises Away unless a file can be written and read back."""
        self._proof.check()

    def read(self, name: str, size: int) -> Iterator[bytes]:
        """The file's first `size` bytes, a piece at a time. After a fault it goes on from where it was."""
        done = 0
        opened: list[_Reader] = []

        def read_on() -> bytes:
            reader = opened.pop() if opened else self._open(self._path(name), done)
            with ExitStack() as on_error:
                on_error.callback(reader.close)
                piece = reader.read(min(_PIECE_BYTES, size - done))
                on_error.pop_all()
            opened.append(reader)
            return piece

        try:
            while done < size:
                if not (piece := self._call(read_on)):
                    raise FileLost
                done += len(piece)
                yield piece
        finally:
            for reader in opened:
                reader.close()

    def size(self, name: str) -> int | None:
        with suppress(FileLost):
            return self._call(lambda: self._fs.size(self._path(name)))
        return None

    def sizes(self, first_two: str) -> dict[str, int]:
        """Of all whose names begin so."""
        with suppress(FileLost):
            listed = self._call(lambda: self._fs.ls(f"{self.root}/{first_two}", detail=True), 16 * MB)
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in listed}
        return {}

    def remove(self, name: str) -> None:
        with suppress(FileLost):
            self._call(lambda: self._fs.rm_file(self._path(name)))

    def write(self, name: str, source: Path) -> None:
        """Whole or not at all."""
        raise NotImplementedError

    def partial_folders(self) -> list[Path]:
        """Of writes that are under way, or whose process was killed."""
        return []

    def _open(self, path: str, start: int) -> _Reader:
        raise NotImplementedError

    def _ping(self) -> None:
        raise NotImplementedError

    def _write_and_read(self) -> None:
        self._ping()
        path = self._path(f"00-probe-{uuid.uuid4().hex}")
        self._fs.pipe_file(path, b"probe")
        self._fs.cat_file(path)
        self._fs.rm_file(path)

    def _path(self, name: str) -> str:
        return f"{self.root}/{name[:2]}/{name}"

    def _call(self, work: Callable[[], _Result], size: int = 0) -> _Result:
        """A failure counts against the file only if it recurs while the storage answers."""
        tries = 0
        while True:
            try:
                return self._part.call(work, _CALL_SECONDS + size / _LEAST_BYTES_A_SECOND)
            except (Away, TimeoutError):
                raise
            except Exception as error:
                if is_disk_full(error):
                    raise
                self.check()
                tries += 1
                if not isinstance(error, FileNotFoundError):
                    if tries == _TRIES:
                        raise OSError(f"The storage failed: {error}") from error
                    time.sleep(_PAUSE_SECONDS * tries)
                elif tries > 1:
                    raise FileLost from None


class _Folder(Storage):
    def __init__(self, root: str, may_be_new: bool) -> None:
        super().__init__(fsspec.filesystem("file", auto_mkdir=True), root)
        Path(root).mkdir(parents=True, exist_ok=True)
        # The first release left no mark, so files vouch for a folder too.
        if not Path(root, _MARK).exists() and (may_be_new or any(Path(root).glob("??"))):
            Path(root, _MARK).touch()

    def write(self, name: str, source: Path) -> None:
        def write() -> None:
            self._ping()
            target = Path(self._path(name))
            target.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.root, prefix="partial-") as folder:
                whole = Path(folder, name)
                try:
                    whole.hardlink_to(source)
                except OSError:  # It is on another disk.
                    shutil.copyfile(source, whole)
                _sync(whole)
                whole.replace(target)
            _sync(target.parent)

        self._call(write, source.stat().st_size)

    def partial_folders(self) -> list[Path]:
        return self._call(lambda: list(Path(self.root).glob("partial-*")))

    def _open(self, path: str, start: int) -> _Reader:
        file = Path(path).open("rb", buffering=0)  # noqa: SIM115
        file.seek(start)
        return _Reader(file.read, file.close)

    def _ping(self) -> None:
        Path(self.root, _MARK).read_bytes()


class _Bucket(Storage):
    def __init__(self, root: str) -> None:
        # No retries below ours: one that ran on after its caller had gone could remove a file that is in use again.
        config = {"retries": {"total_max_attempts": 1}, "read_timeout": _CALL_SECONDS, "max_pool_connections": 999}
        # Other machines add and remove files, so a remembered listing would lie.
        fs = fsspec.filesystem("s3", config_kwargs=config, use_listings_cache=False, skip_instance_cache=True)
        fs.retries = 1
        super().__init__(fs, root)
        self._buffers = threading.Semaphore(_PARTS_AT_ONCE)

    def write(self, name: str, source: Path) -> None:
        """By parts, which all uploads take turns to hold in memory. The driver's own way holds several for each."""
        bucket, _, key = self._path(name).partition("/")
        size = source.stat().st_size

        def s3(method: str, **arguments: Any) -> Any:
            request = partial(self._fs.call_s3, method, Bucket=bucket, Key=key, **arguments)
            return self._call(request, size if method.startswith("complete") else len(arguments.get("Body", b"")))

        if size <= _PIECE_BYTES:
            s3("put_object", Body=source.read_bytes())
        elif size <= _PART_BYTES:
            with self._buffers:
                s3("put_object", Body=source.read_bytes())
        else:
            upload, parts = {"UploadId": s3("create_multipart_upload")["UploadId"]}, []
            try:
                with source.open("rb") as file:
                    for number in range(1, -(-size // _PART_BYTES) + 1):
                        with self._buffers:
                            sent = s3("upload_part", PartNumber=number, Body=file.read(_PART_BYTES), **upload)
                        parts.append({"PartNumber": number, "ETag": sent["ETag"]})
                s3("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
            except Exception:
                with suppress(Away, FileLost, OSError):
                    s3("abort_multipart_upload", **upload)
                raise

    def _open(self, path: str, start: int) -> _Reader:
        """One request for all the rest. The driver's own files make one for each block, and hold that block."""
        bucket, _, key = path.partition("/")
        rest = {"Range": f"bytes={start}-"} if start else {}
        body, loop = self._fs.call_s3("get_object", Bucket=bucket, Key=key, **rest)["Body"], self._fs.loop
        return _Reader(partial(sync, loop, body.read), partial(loop.call_soon_threadsafe, body.close))

    def _ping(self) -> None:
        self._fs.call_s3("head_bucket", Bucket=self.root.partition("/")[0])


def open_storage(settings: Settings, may_be_new: bool = True) -> Storage:
    """Unless it may be new, an empty shared folder is taken for one that is not mounted yet. Raises SetupError."""
    url = settings.storage_url or str(settings.folder("files"))
    scheme, _, place = url.rpartition("://")
    try:
        if scheme in ("s3", "s3a"):
            return _Bucket(place.strip("/"))
        if scheme in ("", "file"):
            return _Folder(str(Path(place).expanduser().absolute()), may_be_new or not settings.storage_url)
        cause = f'it begins with "{scheme}"'
    except ImportError:
        raise SetupError('S3 storage needs its driver: in the checkout, pip install ".[server]".') from None
    except OSError as error:
        cause = str(error)
    raise SetupError(f"KPUFORGE_STORAGE_URL must be a folder or s3://BUCKET/PREFIX: {cause}.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
