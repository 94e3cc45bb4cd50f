"""One worker's attempt at one job: fetch its files, watch its child, record what came of it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Engine, select
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from workers.child import protocol
from workers.child.protocol import Message, Request
from workers.child.supervisor import Supervisor
from workers.errors import DISK_FULL, FILES_LOST, is_database_away, is_disk_full
from workers.lease import Lease
from workers.outages import Away
from workers.outcome import JobError
from workers.settings import Settings
from workers.store import cache, leases
from workers.store.attachments import Role, attach, attached
from workers.store.files import Blob, FileStore, LocalBlob
from workers.store.history import Record, change
from workers.store.storage import FileLost
from workers.store.tables import jobs, models

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

MAX_CRASHES = 2
_RETRY_SECONDS = 0.5
_LEAST_STORING_SECONDS = 60


@dataclass
class Attempt:
    job: Record
    settings: Settings
    engine: Engine
    store: FileStore
    supervisor: Supervisor
    abandon: threading.Event
    """Set when the worker is shutting down and can wait no longer."""

    def __post_init__(self) -> None:
        self._dumps: list[str] = []
        self._lease = Lease(self.engine, self.job, self.settings.lease_seconds)
        self._began = time.monotonic()

    def run(self) -> None:
        """If this raises, the lease lapses and the job runs again. An outage hands the job back, blameless."""
        with self._lease:
            try:
                if not self._persist(self._reuse):
                    with self.store.scratch() as folder:
                        self._conclude(self._watch(self._persist(lambda: self._fetch(folder))), folder)
            except FileLost:
                self._finish(JobError(kind="storage", message=FILES_LOST), {})
            except (Away, OSError, OperationalError) as error:
                if is_disk_full(error):
                    log.error("The disk is full", extra={"job_id": self.job.id})
                    self._finish(JobError(kind="storage", message=DISK_FULL), {})
                elif self._is_outage(error):
                    log.warning("Job handed back", extra={"job_id": self.job.id, "reason": str(error)})
                    self._requeue("Its worker could not reach the storage, so it waits for one that can.")
                else:
                    raise

    def _is_outage(self, error: Exception) -> bool:
        """As against a fault with this job's own files. Storage may answer and still take no writes."""
        try:
            if isinstance(error, OSError):
                self.store.storage.prove()
        except Away:
            return True
        return isinstance(error, Away)

    def _reuse(self) -> bool:
        source = cache.find_source(self.engine, self.store, self.job.content_key)
        with self.engine.begin() as db:
            return cache.reuse(db, source, leases.held(self.job)) is not None

    def _fetch(self, folder: Path) -> Request:
        with self.engine.connect() as db:
            described = select(models.c.name, models.c.digest, models.c.size).where(models.c.id == self.job.model_id)
            given = {protocol.MODEL: Blob(*db.execute(described).one())}
            given |= zip([protocol.SCHEME], attached(db, self.job.id, "scheme"), strict=False)
            # A folder each, so that two files of one name can both keep it.
            data = {f"{i + 1}/{x.name}": x for i, x in enumerate(attached(db, self.job.id, "calibration"))}
            scored = attached(db, self.job.id, "evaluation")
            evaluation = {f"e{i + 1}/{x.name.rpartition('/')[2]}": x for i, x in enumerate(scored)}
            photos = {f"photo/{x.name}": x for x in attached(db, self.job.id, "photo")}
            made = attached(db, self.job.original, "result") if photos else []
            given |= {x.name: x for x in made if x.name in (protocol.KMODEL, protocol.REPORT)}
        self.store.fetch(given | data | evaluation | photos, folder)
        return Request(
            task=self.job.task,
            folder=str(folder),
            limits=self.settings.limits,
            options=self.job.options,
            calibration=list(data),
            evaluation={path: blob.name for path, blob in evaluation.items()},
            photo=next(iter(photos), ""),
            cost_server=self.settings.cost_server_url,
        )

    def _watch(self, request: Request) -> Message | None:
        """The child's last message, or None if we stopped it."""
        with closing(self.supervisor.run(request)) as messages:
            for message in messages:
                if message.error or message.answer is not None:
                    return message
                if self._lease.is_lost or self.abandon.is_set():
                    break
                if message.pid:
                    log.info("Job started", extra={"job_id": self.job.id, "pid": message.pid})
                elif message.dump and message.dump not in self._dumps:
                    self._dumps.append(Path(message.dump).name)
                elif message.progress:
                    self._lease.report(*message.progress)
        return None

    def _persist(self, work: Callable[[], _Result]) -> _Result:
        """Waits out a database that is away: without it, no other worker could do better."""
        while True:
            try:
                return work()
            except SQLAlchemyError as error:
                if not is_database_away(error) or is_disk_full(error) or self.abandon.wait(_RETRY_SECONDS):
                    raise

    def _requeue(self, note: str, **counts: Any) -> None:
        def requeue() -> None:
            with self.engine.begin() as db:
                leases.requeue(db, leases.held(self.job), note, **counts)

        self._persist(requeue)

    def _conclude(self, last: Message | None, folder: Path) -> None:
        error = last.error if last else None
        if last is None and not self._lease.is_lost:
            self._requeue("Its worker shut down, so it runs again.")
            return None
        if error and error.kind == "crash":
            log.warning("The child crashed", extra={"job_id": self.job.id, "reason": error.message})
            if self.job.crashes + 1 < MAX_CRASHES:
                self._requeue(f"{error.message} The job runs again.", crashes=jobs.c.crashes + 1)
                return None
            error = JobError(kind="crash", message=f"{error.message} It has crashed twice on this job; see the log.")
        names = (protocol.OUTPUT, *(protocol.RESULTS[self.job.task] if last and not error else ()))
        made: dict[Role, list[LocalBlob]] = {
            "result": [LocalBlob.of(folder / name) for name in names if (folder / name).exists()],
            "dump": [LocalBlob.of(folder / protocol.DUMPS / name) for name in self._dumps],
        }
        # A finished compile is worth waiting for the storage as long as it took. Then another worker may try.
        deadline = time.monotonic() + max(time.monotonic() - self._began, _LEAST_STORING_SECONDS)
        while True:
            try:
                return self._finish(error, made, last.answer if last else None)
            except (Away, OSError) as fault:
                is_hopeless = is_disk_full(fault) or self._lease.is_lost or time.monotonic() > deadline
                if is_hopeless or self.abandon.wait(_RETRY_SECONDS):
                    raise

    def _finish(
        self, error: JobError | None, made: dict[Role, list[LocalBlob]], headline: dict[str, Any] | None = None
    ) -> None:
        def store_and_record() -> None:
            with self.store.adding(blob for group in made.values() for blob in group):
                self._lease.flush()
                self._record(error, made, headline)

        self._persist(store_and_record)

    def _record(
        self, error: JobError | None, made: dict[Role, list[LocalBlob]], headline: dict[str, Any] | None
    ) -> None:
        ending: dict[str, Any]
        if error:
            ending = {"status": "failed", "error": error.model_dump()}
        else:
            has_scheme = any(blob.name == protocol.MADE_SCHEME for blob in made["result"])
            ending = {"status": "succeeded", "progress": 1, "compiler": cache.compiler_build()}
            ending["made_quant_scheme"] = has_scheme
            ending |= {name: (headline or {}).get(name) for name in ("verdict", "latency_ms")}
        with self.engine.begin() as db:
            for job in change(db, leases.held(self.job), **ending):
                attach(db, job.id, made)
                if error is None or error.kind == "input":
                    cache.share(db, job, (jobs.c.content_key == job.content_key) & (jobs.c.status == "queued"))
                log.info("Job ended", extra={"job_id": job.id, "status": job.status, "error": job.error})
                return
            # A cancelled job keeps its dumps, and what the compiler printed.
            ours = (jobs.c.id == self.job.id) & (jobs.c.attempts == self.job.attempts) & (jobs.c.status == "cancelled")
            if db.scalar(select(jobs.c.id).where(ours).with_for_update()):
                output = [blob for blob in made.get("result", []) if blob.name == protocol.OUTPUT]
                attach(db, self.job.id, {"result": output, "dump": made.get("dump", [])})
            leases.forgive(db, self.job)
            log.info("Job stopped", extra={"job_id": self.job.id})
