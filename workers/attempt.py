"""One worker's attempt at one job: fetch its files, watch its child, record what came of it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, exists, select
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from workers.child import protocol
from workers.child.protocol import Message, Request
from workers.child.supervisor import Supervisor
from workers.errors import DISK_FULL, is_disk_full
from workers.outcome import JobError
from workers.settings import Settings
from workers.store import cache, leases
from workers.store.attachments import Role, attach, attached
from workers.store.files import FileStore, LocalBlob
from workers.store.history import Record, change
from workers.store.tables import jobs, models

log = logging.getLogger(__name__)

MAX_CRASHES = 2
_CANCEL_SECONDS = 0.2
_PROGRESS_SECONDS = 0.25


@dataclass
class Attempt:
    job: Record
    settings: Settings
    engine: Engine
    store: FileStore
    supervisor: Supervisor
    abandon: threading.Event
    """Set when the worker is shutting down and can wait no longer."""
    _dumps: list[str] = field(default_factory=list)
    _lost: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        """If this raises, the lease lapses and the job runs again."""
        with self.engine.begin() as db:
            if cache.reuse(db, self.job):
                return
        try:
            with self._holding_lease(), self.store.scratch() as folder:
                last = self._watch(self._fetch(folder))
                self._persist(lambda: self._conclude(last, folder))
        except (OSError, OperationalError) as error:
            if not is_disk_full(error):
                raise
            log.error("The disk is full", extra={"job_id": self.job.id})
            self._persist(lambda: self._finish(JobError(kind="storage", message=DISK_FULL), {}))

    @contextmanager
    def _holding_lease(self) -> Iterator[None]:
        """Renews from a thread, since a transfer to or from storage may outlast a lease."""
        done = threading.Event()

        def hold() -> None:
            renewed = time.monotonic()
            while not done.wait(_CANCEL_SECONDS):
                # While the database is away the compile goes on: its result is checked against the lease anyway.
                with suppress(SQLAlchemyError), self.engine.begin() as db:
                    if not db.scalar(select(exists().where(leases.held(self.job)))):
                        self._lost.set()
                    elif time.monotonic() - renewed > self.settings.lease_seconds / 4:
                        leases.renew(db, self.job, self.settings.lease_seconds)
                        renewed = time.monotonic()

        threading.Thread(target=hold, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _fetch(self, folder: Path) -> Request:
        with self.engine.connect() as db:
            model = db.execute(select(models.c.digest).where(models.c.id == self.job.model_id)).scalar_one()
            schemes = attached(db, self.job.id, "scheme")
            scheme = {protocol.SCHEME: schemes[0].digest} if schemes else {}
            # A folder each, so that two files of one name can both keep it.
            data = {f"{i + 1}/{x.name}": x.digest for i, x in enumerate(attached(db, self.job.id, "calibration"))}
            scored = attached(db, self.job.id, "evaluation")
            evaluation = {f"e{i + 1}/{x.name.rpartition('/')[2]}": x for i, x in enumerate(scored)}
        digests = {path: blob.digest for path, blob in evaluation.items()}
        self.store.fetch({protocol.MODEL: model} | scheme | data | digests, folder)
        return Request(
            task="compile",
            folder=str(folder),
            limits=self.settings.limits,
            options=self.job.options,
            calibration=list(data),
            evaluation={path: blob.name for path, blob in evaluation.items()},
            cost_server=self.settings.cost_server_url,
        )

    def _watch(self, request: Request) -> Message | None:
        """The child's last message, or None if we stopped it."""
        shown_stage, shown_at = None, 0.0
        with closing(self.supervisor.run(request)) as messages:
            for message in messages:
                if message.error or message.answer is not None:
                    return message
                if self._lost.is_set() or self.abandon.is_set():
                    break
                if message.pid:
                    log.info("Job started", extra={"job_id": self.job.id, "pid": message.pid})
                elif message.dump and message.dump not in self._dumps:
                    self._dumps.append(Path(message.dump).name)
                elif message.progress:
                    stage, fraction = message.progress
                    if stage != shown_stage or time.monotonic() - shown_at > _PROGRESS_SECONDS:
                        shown_stage, shown_at = stage, time.monotonic()
                        with suppress(SQLAlchemyError), self.engine.begin() as db:
                            change(db, leases.held(self.job), stage=stage, progress=min(max(fraction, 0), 1))
        return None

    def _persist(self, write: Callable[[], None]) -> None:
        """Waits out a database that is away, rather than waste a finished compile."""
        while True:
            try:
                return write()
            except OperationalError as error:
                if is_disk_full(error) or self.abandon.wait(0.5):
                    raise

    def _conclude(self, last: Message | None, folder: Path) -> None:
        error = last.error if last else None
        if last is None and not self._lost.is_set():
            with self.engine.begin() as db:
                leases.requeue(db, leases.held(self.job), "Its worker shut down, so it runs again.")
            return
        if error and error.kind == "crash":
            log.warning("The child crashed", extra={"job_id": self.job.id, "reason": error.message})
            if self.job.crashes + 1 < MAX_CRASHES:
                with self.engine.begin() as db:
                    note = f"{error.message} The job runs again."
                    leases.requeue(db, leases.held(self.job), note, crashes=jobs.c.crashes + 1)
                return
            error = JobError(kind="crash", message=f"{error.message} It has crashed twice on this job; see the log.")
        names = (protocol.OUTPUT, *(protocol.RESULTS if last and not error else ()))
        made: dict[Role, list[LocalBlob]] = {
            "result": [LocalBlob.of(folder / name) for name in names if (folder / name).exists()],
            "dump": [LocalBlob.of(folder / protocol.DUMPS / name) for name in self._dumps],
        }
        with self.store.adding(made["result"] + made["dump"]):
            # Retried here, since the files have now left the folder.
            self._persist(lambda: self._finish(error, made))

    def _finish(self, error: JobError | None, made: dict[Role, list[LocalBlob]]) -> None:
        ending: dict[str, Any]
        if error:
            ending = {"status": "failed", "error": error.model_dump()}
        else:
            has_scheme = any(blob.name == protocol.MADE_SCHEME for blob in made["result"])
            ending = {"status": "succeeded", "progress": 1, "compiler": cache.compiler_build()}
            ending["made_quant_scheme"] = has_scheme
        with self.engine.begin() as db:
            for job in change(db, leases.held(self.job), **ending):
                attach(db, job.id, made)
                if error is None or error.kind == "input":
                    cache.share(db, job, (jobs.c.content_key == job.content_key) & (jobs.c.status == "queued"))
                log.info("Job ended", extra={"job_id": job.id, "status": job.status, "error": job.error})
                return
            # A cancelled job keeps its dumps too.
            ours = (jobs.c.id == self.job.id) & (jobs.c.attempts == self.job.attempts) & (jobs.c.status == "cancelled")
            if db.scalar(select(jobs.c.id).where(ours).with_for_update()):
                attach(db, self.job.id, {"dump": made.get("dump", [])})
            log.info("Job stopped", extra={"job_id": self.job.id})
