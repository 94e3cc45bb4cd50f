"""How much of the server one user may take."""

from __future__ import annotations

from fastapi import HTTPException
from sqlalchemy import Connection, func, select

from service.api.accounts.tokens import User
from service.api.problems import retry_later
from workers.limits import MB, Limits, named
from workers.outcome import UNFINISHED
from workers.store.database import upsert
from workers.store.tables import jobs, models, users


def lock_account(db: Connection, user: User) -> None:
    """Makes the user's other submissions wait for this transaction, so that two cannot both take the last place."""
    account = upsert(db, users).values(name=user.name)
    db.execute(account.on_conflict_do_update(index_elements=["name"], set_={"last_turn_at": users.c.last_turn_at}))


def stored_bytes(db: Connection, user: User) -> int:
    sums = (select(func.sum(table.c.size)).where(table.c.owner == user.name) for table in (jobs, models))
    return sum(int(db.scalar(query) or 0) for query in sums)


def unfinished_jobs(db: Connection, user: User) -> int:
    return db.scalar(select(func.count()).where(jobs.c.owner == user.name, jobs.c.status.in_(UNFINISHED))) or 0


def check_storage(db: Connection, user: User, limits: Limits) -> None:
    if (stored := stored_bytes(db, user)) > limits.max_stored_mb * MB:
        raise HTTPException(
            413,
            f"Your models and jobs would take {stored / MB:.1f} MB, and this server allows {limits.max_stored_mb} MB "
            f"{named('max_stored_mb')}. Delete some.",
        )


def check_queue(db: Connection, user: User, limits: Limits, adding: int = 0) -> None:
    if unfinished_jobs(db, user) + adding > limits.max_unfinished_jobs:
        limit = f"{limits.max_unfinished_jobs} unfinished jobs {named('max_unfinished_jobs')}"
        raise retry_later(429, f"This server allows each user {limit}. Wait for one, or cancel one.", 10)
