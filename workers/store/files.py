"""Files by content hash, on a local disk or S3. Each is written whole or not at all, and goes only when unused."""

from __future__ import annotations

import hashlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, bindparam, delete, exists, select, update
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from workers.outages import Away
from workers.settings import Settings
from workers.store.database import Now, upsert
from workers.store.storage import FileLost, open_storage
from workers.store.tables import files, job_files, models

ABANDONED_SECONDS = 24 * 3600
"""After this long, a pin or a scratch folder belongs to a process that was killed."""

_COLLECT_SECONDS = 2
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
    """A call that needs the storage raises Away if that does not answer, and FileLost if it lacks the file."""

    def __init__(self, settings: Settings, engine: Engine, may_be_new: bool = True) -> None:
        self._engine = engine
        self._scratch_root = settings.folder("scratch")
        self.storage = open_storage(settings, may_be_new)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch_root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def temporary_folders(self) -> list[Path]:
        """Those in use, and those that killed processes left behind."""
        return [*self._scratch_root.iterdir(), *self.storage.partial_folders()]

    @contextmanager
    def adding(self, blobs: Iterable[LocalBlob]) -> Iterator[None]:
        """Puts the files in, and pins them for the block, in which the caller records its references."""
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

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        """The last comes only once the whole has its hash, so nobody gets all of a damaged file."""
        digest, left = hashlib.sha256(), blob.size
        for chunk in self.storage.read(blob.digest, blob.size):
            digest.update(chunk)
            left -= len(chunk)
            if not left and digest.hexdigest() != blob.digest:
                self.storage.remove(blob.digest)  # Or it would pass for a good copy when the same file comes again.
                raise FileLost
            yield chunk

    def read(self, blob: Blob) -> bytes:
        return b"".join(self.chunks(blob))

    def fetch(self, blobs: Mapping[str, Blob], folder: Path) -> None:
        """Copies files to the given paths within the folder."""

        def copy(path: str) -> None:
            (folder / path).parent.mkdir(exist_ok=True)
            with (folder / path).open("wb") as file:
                file.writelines(self.chunks(blobs[path]))

        _transfer(copy, blobs)

    def holds(self, blobs: Iterable[Blob]) -> bool:
        return all(_transfer(lambda blob: self.storage.size(blob.digest) == blob.size, blobs))

    def collect(self, among: Sequence[str] | None = None) -> None:
        """Removes the files that nothing refers to.

        With `among` someone is waiting, so what is slow or fails is left for the workers' next round.
        """
        candidates, deadline = select(files.c.digest).where(_UNUSED), time.monotonic() + _COLLECT_SECONDS
        with suppress(*(() if among is None else (Away, OSError, SQLAlchemyError))):
            with self._engine.connect() as db:
                unused = db.scalars(candidates if among is None else candidates.where(files.c.digest.in_(among))).all()
            for digest in takewhile(lambda _: among is None or time.monotonic() < deadline, unused):
                # The row stays locked while the file goes, so a writer of the same content waits and then writes it
                # anew. A reference made meanwhile trips the foreign key.
                with suppress(IntegrityError), self._engine.begin() as db:
                    if db.execute(delete(files).where(files.c.digest == digest, _UNUSED)).rowcount:
                        self.storage.remove(digest)

    def _write(self, blob: LocalBlob) -> None:
        if self.storage.size(blob.digest) != blob.size:
            self.storage.write(blob.digest, blob.path)


def _transfer(move: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """A few at a time: with hundreds of small files, the wait for each round trip or sync is the whole cost."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(move, items))  # The first to fail cancels those that have not begun.
