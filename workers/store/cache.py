"""Results by content: a job that is identical to one already compiled takes over its files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, select

import compiler
from compiler.options import CompileOptions
from workers.store.attachments import Role, attach, attached
from workers.store.database import Now
from workers.store.files import Blob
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


def reuse(db: Connection, job: Record) -> Record | None:
    """Ends the job with an earlier result, if there is one."""
    identical = (jobs.c.content_key == job.content_key) & (jobs.c.compiler == compiler_build())
    # The lock keeps it from being deleted while its files are copied.
    source = db.execute(select(jobs).where(identical).limit(1).with_for_update(read=True, key_share=True)).first()
    return next(iter(share(db, source, jobs.c.id == job.id)), None) if source else None


def share(db: Connection, source: Record, which: ColumnElement[bool]) -> list[Record]:
    """Ends the jobs that match just as `source` ended."""
    copied = ("status", "stage", "progress", "error", "compiler", "made_quant_scheme")
    values = {name: getattr(source, name) for name in copied}
    ended = change(db, which, f"Took the result of job {source.id}.", cached=True, started_at=Now(), **values)
    for job in ended:
        attach(db, job.id, {"result": attached(db, source.id, "result"), "dump": attached(db, source.id, "dump")})
    return ended
