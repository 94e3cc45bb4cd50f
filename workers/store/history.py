"""The one way in which a job's state changes, so that every change is also an event."""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, insert, update

from workers.outcome import UNFINISHED
from workers.store.database import Now
from workers.store.tables import events, jobs

Record = Row[*tuple[Any, ...]]


def change(db: Connection, which: ColumnElement[bool], note: str | None = None, **values: Any) -> list[Record]:
    """Updates the unfinished jobs that match, and returns them. So a job ends only once."""
    if values.get("status", "running") not in UNFINISHED:
        values["finished_at"] = Now()
    statement = update(jobs).where(which, jobs.c.status.in_(UNFINISHED))
    changed = list(db.execute(statement.values(revision=jobs.c.revision + 1, **values).returning(jobs)))
    for job in changed:
        event = {"revision": job.revision, "status": job.status, "stage": job.stage, "progress": job.progress}
        db.execute(insert(events).values(at=Now()), event | {"job_id": job.id, "note": note})
    return changed
