"""Finds the jobs and models whose files the storage lacks, as after a restore, and clears what is of no use."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from sqlalchemy import Engine, delete, select, update

from workers.child import protocol
from workers.store import retention
from workers.store.files import Blob, FileStore
from workers.store.history import Record
from workers.store.storage import FileLost
from workers.store.tables import files, job_files, jobs, models


@dataclass(frozen=True)
class Loss:
    """One file of one job, or a model that no job uses."""

    job_id: str | None
    owner: str
    role: str
    file: Blob

    @property
    def ruins_the_job(self) -> bool:
        return self.role == "result" and self.file.name in (protocol.KMODEL, protocol.REPORT)

    @property
    def can_be_cleared(self) -> bool:
        """A job that lacks only what it was given stays: its results are good, and the file can be uploaded again."""
        return self.job_id is None or self.role in ("result", "dump")


def find_losses(engine: Engine, store: FileStore, read_all: bool = False) -> list[Loss]:
    """Goes by each file's size, or with `read_all` by its hash. Raises Away."""
    losses = []
    for first_two in (f"{number:02x}" for number in range(256)):
        with engine.connect() as db:
            query = select(files.c.digest, files.c.size).where(files.c.digest.between(first_two, first_two + "g"))
            known = [Blob("", *row) for row in db.execute(query) if row.digest.startswith(first_two)]
        sizes = store.storage.sizes(first_two) if known else {}
        for blob in known:
            # A second look, since a live server may have written it after the listing.
            is_there = sizes.get(blob.digest) == blob.size or store.holds([blob])
            if not is_there or (read_all and not _is_whole(store, blob)):
                losses += _users_of(engine, blob)
    return sorted(losses, key=lambda loss: (loss.job_id or "", loss.role, loss.file.name))


def _is_whole(store: FileStore, blob: Blob) -> bool:
    try:
        for _ in store.chunks(blob):
            pass
    except FileLost:
        return False
    return True


def _users_of(engine: Engine, blob: Blob) -> list[Loss]:
    def loss(row: Record, role: str) -> Loss:
        return Loss(row.id, row.owner, role, Blob(row.name, blob.digest, blob.size))

    attached = select(jobs.c.id, jobs.c.owner, job_files.c.role, job_files.c.name).join(job_files)
    modelled = select(jobs.c.id, models.c.owner, models.c.name).select_from(models.outerjoin(jobs))
    with engine.connect() as db:
        losses = [loss(row, row.role) for row in db.execute(attached.where(job_files.c.digest == blob.digest))]
        return losses + [loss(row, "model") for row in db.execute(modelled.where(models.c.digest == blob.digest))]


def clear(engine: Engine, store: FileStore, losses: list[Loss]) -> None:
    """Removes the jobs that are ruined and the models that are gone. Other jobs forget the outputs that they lack."""
    for job_id, group in groupby((loss for loss in losses if loss.can_be_cleared), lambda loss: loss.job_id):
        own = list(group)
        digests = [loss.file.digest for loss in own]
        if job_id is None:
            retention.remove_models(engine, store, models.c.digest.in_(digests))
        elif any(loss.ruins_the_job for loss in own):
            retention.remove_jobs(engine, store, [job_id])
        else:
            made = job_files.c.role.in_(("result", "dump")) & job_files.c.digest.in_(digests)
            rest: dict[str, object] = {"compiler": None, "size": jobs.c.size - sum(loss.file.size for loss in own)}
            if any((loss.role, loss.file.name) == ("result", protocol.MADE_SCHEME) for loss in own):
                rest["made_quant_scheme"] = False
            with engine.begin() as db:
                db.execute(delete(job_files).where(job_files.c.job_id == job_id, made))
                db.execute(update(jobs).where(jobs.c.id == job_id).values(rest))
            store.collect(digests)
