"""Removes jobs and models, on request or with age, and then the files that only they used."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import ColumnElement, Engine, delete, exists, select, update
from sqlalchemy.exc import IntegrityError

from workers.settings import Settings
from workers.store.database import Now
from workers.store.files import ABANDONED_SECONDS, FileStore
from workers.store.tables import IS_COMPILE, job_files, jobs, models

_BATCH = 100
_UNFETCHED_SECONDS = 600
"""An answer that is this old was for an API process that died."""


def remove_jobs(engine: Engine, store: FileStore, job_ids: Sequence[str]) -> None:
    """A worker that is running one of them notices, and kills its child."""
    for job_id in job_ids:
        with engine.begin() as db:
            questions = (jobs.c.original == job_id) & ~IS_COMPILE
            digests = db.scalars(select(job_files.c.digest).join(jobs).where((jobs.c.id == job_id) | questions)).all()
            model_id = db.scalar(delete(jobs).where(jobs.c.id == job_id).returning(jobs.c.model_id))
            db.execute(delete(jobs).where(questions))
            db.execute(update(jobs).where(jobs.c.original == job_id).values(original=None))
        store.collect(digests)
        remove_models(engine, store, (models.c.id == model_id) & ~models.c.standalone)


def remove_models(engine: Engine, store: FileStore, which: ColumnElement[bool]) -> bool:
    """Removes those that no job uses, and says whether there were any."""
    unused = ~exists().where(jobs.c.model_id == models.c.id)
    try:
        with engine.begin() as db:
            digests = db.scalars(delete(models).where(which, unused).returning(models.c.digest)).all()
    except IntegrityError:
        return False  # A job has just taken it up.
    for digest in digests:
        store.collect([digest])
    return bool(digests)


def expire(engine: Engine, store: FileStore, settings: Settings) -> None:
    cutoff = Now() - settings.retention_days * 86400
    expired = (jobs.c.finished_at < cutoff) | (~IS_COMPILE & (jobs.c.finished_at < Now() - _UNFETCHED_SECONDS))
    while True:
        with engine.connect() as db:
            old = db.scalars(select(jobs.c.id).where(expired).limit(_BATCH)).all()
        if not old:
            break
        remove_jobs(engine, store, old)
    remove_models(engine, store, models.c.used_at < cutoff)
    store.collect()
    for folder in store.temporary_folders():
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - ABANDONED_SECONDS - settings.max_job_seconds:
                shutil.rmtree(folder)
