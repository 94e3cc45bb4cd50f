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
from pathlib import Path

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from workers import broker
from workers.attempt import Attempt
from workers.child.supervisor import Supervisor
from workers.errors import SetupError
from workers.logs import configure_logging
from workers.settings import Settings, load_settings
from workers.store import cache, leases, presence, retention
from workers.store.database import open_database
from workers.store.files import FileStore

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 1
_EXPIRY_SECONDS = 600


class Worker:
    def __init__(self, settings: Settings, engine: Engine, store: FileStore, supervisor: Supervisor) -> None:
        self._settings, self._engine, self._store, self._supervisor = settings, engine, store, supervisor
        self._name = f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
        self._slots = threading.Semaphore(settings.concurrency)
        self._stopping = threading.Event()
        self._abandon = threading.Event()

    def start(self) -> None:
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
        expiry = max(_SWEEP_SECONDS, min(_EXPIRY_SECONDS, self._settings.retention_days * 86400))
        self._every(expiry, lambda: retention.expire(self._engine, self._store, self._settings))
        log.info("Worker started", extra={"worker": self._name, "slots": self._settings.concurrency})

    def stop(self) -> None:
        """Takes no more jobs, gives running ones time to end, then hands them back. A signal cuts the wait short."""
        self._stopping.set()
        on_stop_signal(self._abandon.set)
        log.info("Worker stopping", extra={"worker": self._name})
        deadline = time.monotonic() + self._settings.shutdown_seconds
        for _ in range(self._settings.concurrency):
            while not self._slots.acquire(timeout=0.1):
                if time.monotonic() > deadline:
                    self._abandon.set()
        self._slots.release(self._settings.concurrency)
        with suppress(SQLAlchemyError), self._engine.begin() as db:
            presence.withdraw(db, self._name)
        log.info("Worker stopped", extra={"worker": self._name})

    def _compile_waiting_jobs(self, woken_by: str) -> None:
        with self._slots, suppress(OperationalError):  # The sweep reports a database that is away, and retries.
            while not self._stopping.is_set() and (job := leases.claim(self._engine, self._settings.lease_seconds)):
                log.info("Job claimed", extra={"job_id": job.id, "attempt": job.attempts, "woken_by": woken_by})
                parts = self._settings, self._engine, self._store, self._supervisor
                try:
                    Attempt(job, *parts, self._abandon).run()
                except Exception:
                    log.exception("The attempt broke off", extra={"job_id": job.id})

    def _announce(self) -> None:
        with self._engine.begin() as db:
            presence.announce(db, self._name, self._settings.concurrency, self._settings.lease_seconds)

    def _sweep(self) -> None:
        """Finds what no message will announce: lapsed leases, and jobs whose message was lost or went elsewhere."""
        leases.sweep(self._engine)
        if self._slots.acquire(blocking=False):
            self._slots.release()
            if leases.next_in_turn(self._engine):
                threading.Thread(target=self._compile_waiting_jobs, args=["sweep"], daemon=True).start()

    def _every(self, seconds: float, chore: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    chore()
                except OperationalError as error:
                    log.warning("The database did not answer", extra={"reason": str(error.orig)})
                except Exception:
                    log.exception("A chore failed")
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
    worker = Worker(settings, engine, FileStore(settings, engine), supervisor)
    signalled = threading.Event()
    on_stop_signal(signalled.set)
    worker.start()
    signalled.wait()
    worker.stop()
    supervisor.close()
