"""Which workers are alive, by their heartbeats."""

from sqlalchemy import Connection, delete, func, select

from workers.store.database import Now, upsert
from workers.store.tables import workers


def announce(db: Connection, name: str, slots: int, seconds: float) -> None:
    """Counts the worker as alive for so long."""
    beat = upsert(db, workers).values(name=name, slots=slots, expires_at=Now() + seconds)
    db.execute(
        beat.on_conflict_do_update(index_elements=["name"], set_={"slots": slots, "expires_at": Now() + seconds})
    )


def withdraw(db: Connection, name: str) -> None:
    db.execute(delete(workers).where((workers.c.name == name) | (workers.c.expires_at < Now())))


def without_storage(db: Connection) -> int:
    """How many live workers take no jobs, because they cannot reach the files."""
    return db.scalar(select(func.count()).where(workers.c.expires_at > Now(), workers.c.slots == 0)) or 0


def live_slots(db: Connection, machine: str | None = None) -> int:
    """A worker's name ends in @ and its machine's."""
    live = select(func.sum(workers.c.slots)).where(workers.c.expires_at > Now())
    return db.scalar(live.where(workers.c.name.endswith(f"@{machine}", autoescape=True)) if machine else live) or 0
