"""Files by content hash, on a local disk or S3. Each is written whole or not at all, and goes only when unused."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem
from sqlalchemy import Engine, bindparam, delete, exists, select, update
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from workers.errors import SetupError
from workers.limits import MB
from workers.settings import Settings
from workers.store.database import Now, upsert
from workers.store.tables import files, job_files, models

ABANDONED_SECONDS = 24 * 3600
"""After this long, a pin or a scratch folder belongs to a process that was killed."""

_S3_PART_BYTES = 8 * MB
_TRANSFERS_AT_ONCE = 4

_UNUSED = (
    ((files.c.pins <= 0) | (files.c.pinned_at < Now() - ABANDONED_SECONDS))
    & ~exists().where(job_files.c.digest == files.c.digest)
    & ~exists().where(models.c.digest == files.c.digest)
)


@dataclass(frozen=True)
class Blob:
    """Content under the name that its user knows it by."""

    name: str
    digest: str
    size: int


@dataclass(frozen=True)
class LocalBlob(Blob):
    """One that is still in a scratch folder."""

    path: Path

    @classmethod
    def of(cls, path: Path) -> LocalBlob:
        with path.open("rb") as file:
            return cls(path.name, hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size, path)


class FileStore:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._engine = engine
        self._scratch_root = settings.folder("scratch")
        try:
            self._fs, self._root = fsspec.url_to_fs(settings.storage_url or str(settings.folder("files")))
            if isinstance(self._fs, LocalFileSystem):
                self._fs.makedirs(self._root, exist_ok=True)
        except ImportError:
            raise SetupError('S3 storage needs its driver: in the checkout, pip install ".[server]".') from None
        except (ValueError, OSError) as error:
            raise SetupError(f"KPUFORGE_STORAGE_URL must be a folder or s3://BUCKET/PREFIX: {error}.") from None
        # Other machines add and remove files, so a remembered listing would lie.
        self._fs.dircache.use_listings_cache = False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch_root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def temporary_folders(self) -> list[Path]:
        """Those in use, and those that killed processes left behind."""
        partial = Path(self._root).glob("partial-*") if isinstance(self._fs, LocalFileSystem) else ()
        return [*self._scratch_root.iterdir(), *partial]

    @contextmanager
    def adding(self, blobs: Iterable[LocalBlob]) -> Iterator[None]:
        """Moves the files in, and pins them for the block, in which the caller records its references."""
        # Sorted, so that two transactions lock their rows in the same order.
        distinct = sorted({blob.digest: blob for blob in blobs}.values(), key=lambda blob: blob.digest)
        if not distinct:
            yield
            return
        with self._engine.begin() as db:
            pin = upsert(db, files).values(pins=1, pinned_at=Now())
            db.execute(
                pin.on_conflict_do_update(
                    index_elements=["digest"], set_={"pins": files.c.pins + 1, "pinned_at": Now()}
                ),
                [{"digest": blob.digest, "size": blob.size} for blob in distinct],
            )
        try:
            _transfer(self._write, distinct)
            yield
        finally:
            # A pin that cannot be dropped now lapses later.
            with suppress(SQLAlchemyError):
                with self._engine.begin() as db:
                    unpin = update(files).where(files.c.digest == bindparam("pinned")).values(pins=files.c.pins - 1)
                    db.execute(unpin, [{"pinned": blob.digest} for blob in distinct])
                self.collect([blob.digest for blob in distinct])

    def open(self, digest: str) -> BinaryIO:
        return self._fs.open(self._path(digest), "rb", block_size=_S3_PART_BYTES)

    def read(self, digest: str) -> bytes:
        return self._fs.cat_file(self._path(digest))

    def fetch(self, digests: Mapping[str, str], folder: Path) -> None:
        """Copies files to the given paths within the folder."""

        def copy(path: str) -> None:
            (folder / path).parent.mkdir(exist_ok=True)
            self._fs.get_file(self._path(digests[path]), str(folder / path))

        _transfer(copy, digests)

    def ping(self) -> None:
        """Raises unless the folder or bucket answers."""
        self._fs.info(self._root if isinstance(self._fs, LocalFileSystem) else self._root.partition("/")[0])

    def collect(self, among: Sequence[str] | None = None) -> None:
        """Removes the files that nothing refers to."""
        candidates = select(files.c.digest).where(_UNUSED)
        with self._engine.connect() as db:
            unused = db.scalars(candidates if among is None else candidates.where(files.c.digest.in_(among))).all()
        for digest in unused:
            # The row stays locked while the file goes, so a writer of the same content waits and then writes it anew.
            # A reference made meanwhile trips the foreign key.
            with suppress(IntegrityError), self._engine.begin() as db:
                if db.execute(delete(files).where(files.c.digest == digest, _UNUSED)).rowcount:
                    with suppress(FileNotFoundError):
                        self._fs.rm_file(self._path(digest))

    def _path(self, digest: str) -> str:
        return f"{self._root}/{digest[:2]}/{digest}"

    def _write(self, blob: LocalBlob) -> None:
        if self._fs.isfile(self._path(blob.digest)):
            return
        if not isinstance(self._fs, LocalFileSystem):
            self._fs.put_file(str(blob.path), self._path(blob.digest), chunksize=_S3_PART_BYTES, max_concurrency=2)
            return
        target = Path(self._path(blob.digest))
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._root, prefix="partial-") as folder:
            partial = Path(shutil.move(blob.path, Path(folder, blob.digest)))
            _sync(partial)
            partial.replace(target)
        _sync(target.parent)


def _transfer(move: Callable[[Any], None], items: Iterable[Any]) -> None:
    """A few at a time: with hundreds of small files, the wait for each round trip or sync is the whole cost."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        list(pool.map(move, items))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
