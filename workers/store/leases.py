"""Who runs which job. A worker holds one under a lease, and its writes count only while that lease is the latest."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, exists, func, select, update
from sqlalchemy.exc import IntegrityError

from workers.outcome import JobError
from workers.store.database import Now
from workers.store.history import Record, change
from workers.store.tables import IS_COMPILE, jobs, users

log = logging.getLogger(__name__)

MAX_LOST_LEASES = 5

_LAPSED = (jobs.c.status == "running") & (jobs.c.lease_ends_at < Now())
_running = jobs.alias("running")
_is_running = _running.c.status == "running"
_OWNERS_RUNNING = select(func.count()).where(_is_running, _running.c.owner == jobs.c.owner).scalar_subquery()
# The user with the fewest running jobs goes first, and among those, whoever has waited longest for a turn.
# Their questions go before their compiles.
_NEXT = (
    select(jobs.c.id, jobs.c.is_large, jobs.c.expected_mb)
    .join(users, users.c.name == jobs.c.owner)
    .where(jobs.c.status == "queued", ~exists().where(_is_running, _running.c.content_key == jobs.c.content_key))
    .order_by(_OWNERS_RUNNING, users.c.last_turn_at, IS_COMPILE, jobs.c.number)
    .limit(1)
)


def next_in_turn(engine: Engine, small_only: bool = False) -> Record | None:
    with engine.connect() as db:
        return db.execute(_NEXT.where(~jobs.c.is_large) if small_only else _NEXT).first()


def queue_places(db: Connection, job_ids: Sequence[str]) -> dict[str, int]:
    """1 for the job whose turn is next. Users take turns, so a newcomer's job can still get in ahead."""
    if not job_ids:
        return {}
    is_queued = (jobs.c.status == "queued") & IS_COMPILE
    rank = func.row_number().over(partition_by=jobs.c.owner, order_by=jobs.c.number).label("rank")
    ranked = select(jobs.c.id, jobs.c.owner, rank).where(is_queued).subquery()
    queues = db.execute(
        select(jobs.c.owner, func.count())
        .join(users, users.c.name == jobs.c.owner)
        .where(is_queued)
        .group_by(jobs.c.owner, users.c.last_turn_at)
        .order_by(_OWNERS_RUNNING, users.c.last_turn_at, func.min(jobs.c.number))
    ).all()
    turns, places = {owner: turn for turn, (owner, _) in enumerate(queues)}, {}
    for job in db.execute(select(ranked).where(ranked.c.id.in_(job_ids))):
        earlier_rounds = sum(min(length, job.rank - 1) for _, length in queues)
        ahead = queues[: turns.get(job.owner, 0)]
        places[job.id] = earlier_rounds + sum(length >= job.rank for _, length in ahead) + 1
    return places


def claim(engine: Engine, job_id: str, lease_seconds: float) -> Record | None:
    """Starts the job, unless another worker has just started it or an identical one."""
    with suppress(IntegrityError), engine.begin() as db:
        owner = select(jobs.c.owner).where(jobs.c.id == job_id).scalar_subquery()
        db.execute(update(users).where(users.c.name == owner).values(last_turn_at=Now()))
        for job in change(
            db,
            (jobs.c.id == job_id) & (jobs.c.status == "queued"),
            "A worker took the job.",
            status="running",
            attempts=jobs.c.attempts + 1,
            started_at=Now(),
            lease_ends_at=Now() + lease_seconds,
        ):
            return job
    return None


def held(job: Record) -> ColumnElement[bool]:
    """Matches the job for as long as this attempt at it is the one that counts."""
    return (jobs.c.id == job.id) & (jobs.c.attempts == job.attempts) & (jobs.c.status == "running")


def renew(db: Connection, job: Record, lease_seconds: float) -> None:
    db.execute(update(jobs).where(held(job)).values(lease_ends_at=Now() + lease_seconds))


def requeue(db: Connection, which: ColumnElement[bool], note: str, **counts: Any) -> list[Record]:
    return change(db, which, note, status="queued", stage=None, progress=0, started_at=None, **counts)


def forgive(db: Connection, job: Record) -> None:
    """For a worker that finds its lease gone. Since it is alive, the job did not kill it."""
    was_blamed = (jobs.c.id == job.id) & (jobs.c.lost_leases > job.lost_leases)
    db.execute(update(jobs).where(was_blamed).values(lost_leases=jobs.c.lost_leases - 1))


def any_lapsed(engine: Engine) -> bool:
    with engine.connect() as db:
        return bool(db.scalar(select(exists().where(_LAPSED))))


def sweep(engine: Engine, blame: bool = True) -> None:
    """Takes back the jobs of workers that have gone silent. With `blame`, that counts against each job."""
    error = JobError(
        kind="crash",
        message=f"{MAX_LOST_LEASES} workers in turn died or broke off while they ran this job. "
        "Ask the server's operator to look at their logs.",
    )
    lost = jobs.c.lost_leases + int(blame)
    with engine.begin() as db:
        swept = change(db, _LAPSED & (lost >= MAX_LOST_LEASES), status="failed", error=error.model_dump())
        swept += requeue(db, _LAPSED, "Its worker went silent, so it runs again.", lost_leases=lost)
    for job in swept:
        log.warning("Lease lapsed", extra={"job_id": job.id, "status": job.status})
