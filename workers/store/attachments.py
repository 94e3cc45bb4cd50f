"""The files that belong to a job."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Literal

from sqlalchemy import Connection, insert, select, update

from workers.store.files import Blob
from workers.store.tables import job_files, jobs

Role = Literal["calibration", "evaluation", "scheme", "photo", "result", "dump"]
"""`scheme` is an uploaded quant scheme. A `result` has one of the names in `workers.child.protocol`."""


def attach(db: Connection, job_id: str, blobs: Mapping[Role, Sequence[Blob]]) -> None:
    rows = [
        {"job_id": job_id, "role": role, "position": i, "name": blob.name, "digest": blob.digest, "size": blob.size}
        for role, group in blobs.items()
        for i, blob in enumerate(group)
    ]
    if rows:
        db.execute(insert(job_files), rows)
        size = sum(blob.size for group in blobs.values() for blob in group)
        db.execute(update(jobs).where(jobs.c.id == job_id).values(size=jobs.c.size + size))


def joint_digest(blobs: Sequence[Blob]) -> str:
    """Equal for the same contents in the same order. For one file, its own."""
    return blobs[0].digest if len(blobs) == 1 else hashlib.sha256("".join(x.digest for x in blobs).encode()).hexdigest()


def attached(db: Connection, job_id: str, role: Role) -> list[Blob]:
    query = select(job_files).where(job_files.c.job_id == job_id, job_files.c.role == role)
    return [Blob(row.name, row.digest, row.size) for row in db.execute(query.order_by(job_files.c.position))]
