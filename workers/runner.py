"""The worker: a Celery consumer whose task compiles waiting jobs, and the chores that keep the queue honest."""

from __future__ import annotations

import logging
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from workers import admission, broker
from workers.attempt import Attempt
from workers.child.supervisor import Supervisor
from workers.errors import SetupError, is_database_away
from workers.logs import configure_logging
from workers.outages import PING_SECONDS, Away
from workers.settings import Settings, load_settings
from workers.store import cache, leases, presence, retention
from workers.store.database import open_database
from workers.store.files import FileStore
from workers.store.history import Record

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1
_LOCAL_LOOK_SECONDS = 0.1
_EXPIRY_SECONDS = 600


class Worker:
    def __init__(self, settings: Settings, engine: Engine, store: FileStore, supervisor: Supervisor) -> None:
        self._settings, self._engine, self._store, self._supervisor = settings, engine, store, supervisor
        self._name = f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
        self._running: list[Record] = []
        self._claiming = threading.Lock()
        self._has_storage = True
        self._swept_at, self._outage_ended_at = time.time(), 0.0
        self._stopping = threading.Event()
        self._abandon = threading.Event()

    def start(self, look_seconds: float = _SWEEP_SECONDS) -> None:
        """It looks for jobs so often, besides whenever the broker wakes it."""
        cache.compiler_build()  # Read now: an upgrade may replace the source under a running worker.
        self._supervisor.warm_up()
        app = broker.celery_app(self._settings)
        app.set_default()  # The pool's threads look the task up there.

        @app.task(name=broker.TASK, shared=False)
        def compile_waiting_jobs() -> None:
            self._compile_waiting_jobs("broker")

        consumer = app.WorkController(
            hostname=self._name,
            pool_cls="threads",
            concurrency=self._settings.concurrency,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        threading.Thread(target=consumer.start, daemon=True).start()
        self._every(self._settings.lease_seconds / 4, self._announce)
        self._every(_SWEEP_SECONDS, self._sweep)
        self._every(look_seconds, self._look)
        expiry = max(_SWEEP_SECONDS, min(_EXPIRY_SECONDS, self._settings.retention_days * 86400))
        self._every(expiry, lambda: retention.expire(self._engine, self._store, self._settings))
        log.info("Worker started", extra={"worker": self._name, "slots": self._settings.concurrency})

    def stop(self) -> None:
        """Takes no more jobs, gives running ones time to end, then hands them back. A signal cuts the wait short."""
        self._stopping.set()
        on_stop_signal(self._abandon.set)
        log.info("Worker stopping", extra={"worker": self._name})
        deadline = time.monotonic() + self._settings.shutdown_seconds
        while self._running or self._claiming.locked():
            time.sleep(0.05)
            if time.monotonic() > deadline:
                self._abandon.set()
        with suppress(SQLAlchemyError), self._engine.begin() as db:
            presence.withdraw(db, self._name)
        log.info("Worker stopped", extra={"worker": self._name})

    def _compile_waiting_jobs(self, woken_by: str) -> None:
        while job := self._claim():
            log.info("Job claimed", extra={"job_id": job.id, "attempt": job.attempts, "woken_by": woken_by})
            try:
                Attempt(job, self._settings, self._engine, self._store, self._supervisor, self._abandon).run()
            except Exception:
                log.exception("The attempt broke off", extra={"job_id": job.id})
            finally:
                self._running.remove(job)

    def _claim(self) -> Record | None:
        with self._claiming, suppress(SQLAlchemyError):  # The chores report a database that is away, and retry.
            while not self._stopping.is_set() and (job_id := self._choose()) and self._reaches_storage(prove=True):
                if job := leases.claim(self._engine, job_id, self._settings.lease_seconds):
                    self._running.append(job)
                    return job
        return None

    def _choose(self) -> str | None:
        room = self._settings.concurrency, self._settings.memory_mb
        return admission.choose(list(self._running), *room, partial(leases.next_in_turn, self._engine))

    def _look(self) -> None:
        """Finds the jobs whose message was lost or went elsewhere, or that had to wait for room."""
        if not self._claiming.locked() and self._choose():
            threading.Thread(target=self._compile_waiting_jobs, args=["sweep"], daemon=True).start()

    def _reaches_storage(self, prove: bool) -> bool:
        try:
            (self._store.storage.prove if prove else self._store.storage.check)()
        except Away as error:
            if self._has_storage:
                log.warning("Taking no jobs", extra={"worker": self._name, "reason": str(error)})
            self._has_storage = False
        else:
            self._has_storage = True
        return self._has_storage

    def _announce(self) -> None:
        slots = self._settings.concurrency * self._reaches_storage(prove=not self._has_storage)
        with self._engine.begin() as db:
            presence.announce(db, self._name, slots, self._settings.lease_seconds + PING_SECONDS)

    def _sweep(self) -> None:
        """Nobody can renew a lease while the database is away. So afterwards, every holder gets the time to."""
        any_lapsed, now, lease = leases.any_lapsed(self._engine), time.time(), self._settings.lease_seconds
        if now - self._swept_at > _SWEEP_SECONDS + lease / 2:
            self._outage_ended_at = now
        self._swept_at, since_outage = now, now - self._outage_ended_at
        if any_lapsed and since_outage > lease:
            # The first to lapse may be claims whose reply was lost, and so which no worker ever began.
            leases.sweep(self._engine, blame=since_outage > lease + 3 * _SWEEP_SECONDS)

    def _every(self, seconds: float, chore: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    chore()
                except Exception as error:
                    if isinstance(error, Away) or is_database_away(error):
                        log.warning("A chore must wait", extra={"reason": str(getattr(error, "orig", error))})
                    else:
                        log.exception("A chore failed")
                    self._stopping.wait(_SWEEP_SECONDS - seconds)
                self._stopping.wait(seconds)

        threading.Thread(target=repeat, daemon=True).start()


def on_stop_signal(action: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def run_worker(concurrency: int | None = None, data_dir: Path | None = None) -> None:
    """Compiles until SIGINT or SIGTERM. What is None comes from the environment. Raises SetupError."""
    settings = load_settings(concurrency=concurrency, data_dir=data_dir)
    if not settings.concurrency:
        raise SetupError("A worker needs a concurrency of at least 1.")
    configure_logging(settings)
    engine = open_database(settings)
    supervisor = Supervisor()
    worker = Worker(settings, engine, FileStore(settings, engine, may_be_new=False), supervisor)
    signalled = threading.Event()
    on_stop_signal(signalled.set)
    # With no Redis, no message reaches another process. But the database is then on this machine, and cheap to ask.
    worker.start(_SWEEP_SECONDS if settings.has_redis else _LOCAL_LOOK_SECONDS)
    signalled.wait()
    worker.stop()
    supervisor.close()
