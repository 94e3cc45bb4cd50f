"""Keeps a running job's row up to date, from a thread: neither the compile nor a transfer waits for the database."""

from __future__ import annotations

import threading
import time
from collections import deque
from contextlib import suppress

from sqlalchemy import Engine, exists, select
from sqlalchemy.exc import SQLAlchemyError

from workers.store import leases
from workers.store.history import Record, change

_LOOK_SECONDS = 0.2


class Lease:
    """Renewed for as long as its block lasts."""

    def __init__(self, engine: Engine, job: Record, seconds: float) -> None:
        self._engine, self._job, self._seconds = engine, job, seconds
        self._reports: deque[tuple[str, float]] = deque()
        self._unwritten: dict[str, float] = {}
        self._writing, self._done = threading.Lock(), threading.Event()
        self.is_lost = False
        """The job was cancelled or deleted, or has gone to another worker."""

    def __enter__(self) -> None:
        threading.Thread(target=self._hold, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def report(self, stage: str, fraction: float) -> None:
        self._reports.append((stage, min(max(fraction, 0), 1)))

    def flush(self) -> None:
        """Writes the latest progress of each stage that has made any."""
        with self._writing:
            while self._reports:
                stage, self._unwritten[stage] = self._reports.popleft()
            if self._unwritten:
                with self._engine.begin() as db:
                    for stage, fraction in self._unwritten.items():
                        change(db, leases.held(self._job), stage=stage, progress=fraction)
                self._unwritten.clear()

    def _hold(self) -> None:
        renewed = time.monotonic()
        while not self._done.wait(_LOOK_SECONDS):
            # While the database is away the compile goes on: its result is checked against the lease anyway.
            with suppress(SQLAlchemyError):
                with self._engine.begin() as db:
                    if not db.scalar(select(exists().where(leases.held(self._job)))):
                        self.is_lost = True
                    elif time.monotonic() - renewed > self._seconds / 4:
                        leases.renew(db, self._job, self._seconds)
                        renewed = time.monotonic()
                self.flush()
