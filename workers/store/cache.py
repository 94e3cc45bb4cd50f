"""Results by content: a job that is identical to one already compiled takes over its files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Engine, select

import compiler
from compiler.options import CompileOptions
from workers.store.attachments import Role, attach, attached
from workers.store.database import Now
from workers.store.files import Blob, FileStore
from workers.store.history import Record, change
from workers.store.tables import jobs


@cache
def compiler_build() -> str:
    """Names the compiler by its source, so that no upgrade or edit serves an older one's results."""
    digest = hashlib.sha256()
    for path in sorted(Path(compiler.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('kpuforge')}+{digest.hexdigest()[:12]}"


def content_key(
    owner: str,
    model: Blob,
    data: Mapping[Role, Sequence[Blob]],
    options: CompileOptions,
    cost_server: str | None,
) -> str:
    """Equal for jobs that must give the same result. The owner is part of it: a hit would reveal another's job."""
    # Names count: a list picks files by them, and they tell a photo's mask or cache from a sample.
    files = {role: [(blob.digest, blob.name * (role != "scheme")) for blob in blobs] for role, blobs in data.items()}
    parts = [owner, model.digest, files, options.model_dump(), cost_server]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def find_source(engine: Engine, store: FileStore, key: str) -> str | None:
    """The id of a job that has this result, with all of its files still in the storage."""
    identical = (jobs.c.content_key == key) & (jobs.c.compiler == compiler_build())
    with engine.connect() as db:
        source = db.scalar(select(jobs.c.id).where(identical).order_by(jobs.c.number.desc()).limit(1))
        made = [*attached(db, source, "result"), *attached(db, source, "dump")] if source else []
    return source if made and store.holds(made) else None


def reuse(db: Connection, source_id: str | None, which: ColumnElement[bool]) -> Record | None:
    """Ends the job that matches with the result of an earlier one, if that is still there."""
    # The lock keeps it from being deleted while its files are copied.
    query = select(jobs).where(jobs.c.id == source_id).with_for_update(read=True, key_share=True)
    source = db.execute(query).first() if source_id else None
    return next(iter(share(db, source, which)), None) if source else None


def share(db: Connection, source: Record, which: ColumnElement[bool]) -> list[Record]:
    """Ends the jobs that match just as `source` ended."""
    copied = ("status", "stage", "progress", "error", "compiler", "made_quant_scheme", "verdict", "latency_ms")
    values = {name: getattr(source, name) for name in copied}
    ended = change(db, which, f"Took the result of job {source.id}.", cached=True, started_at=Now(), **values)
    for job in ended:
        attach(db, job.id, {"result": attached(db, source.id, "result"), "dump": attached(db, source.id, "dump")})
    return ended
