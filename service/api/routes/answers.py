"""Trying a finished job's kmodel on one more photo.

The question waits in the queue as a job that no list shows, so it has the turns, leases and limits of any other.
"""

from __future__ import annotations

import time
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from sqlalchemy import insert, select
from sqlalchemy.exc import SQLAlchemyError

from compiler.report.schema import Example
from service.api.accounts import quotas
from service.api.accounts.access import Caller
from service.api.accounts.tokens import User
from service.api.context import Context, Server
from service.api.hang_ups import while_connected
from service.api.jobs.errands import refusal
from service.api.jobs.lookup import FoundJob, find, new_id, require_success
from service.api.jobs.uploads import FormField, receive_form, request_body
from service.api.problems import documented, retry_later
from workers.admission import expected_load
from workers.child import protocol
from workers.errors import FILES_LOST
from workers.outcome import UNFINISHED, JobError
from workers.store.attachments import attach, attached
from workers.store.database import Now
from workers.store.files import LocalBlob
from workers.store.history import Record
from workers.store.retention import remove_jobs
from workers.store.tables import jobs, models

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])

FIELDS = {"photo": FormField("file", "A JPEG, PNG or other photo.")}
START_SECONDS = 10
"""How long a question waits for a free worker."""
_LOOK_SECONDS = 1


@router.post(
    "/answers", responses=documented(400, 404, 409, 410, 413, 415, 507), openapi_extra=request_body(FIELDS, ("photo",))
)
async def answer_photo(request: Request, job: FoundJob, server: Server, user: Caller) -> Example:
    """What the float model and the kmodel each see in a photo. Nothing is kept."""
    require_success(job)
    async with contextmanager_in_threadpool(server.store.scratch()) as folder:
        form = await receive_form(request, FIELDS, folder, server.settings)
        if "photo" not in form.files:
            raise HTTPException(422, 'The field "photo" is missing. With curl, write -F photo=@FILE.')
        question = await run_in_threadpool(_ask, server, user, job, form.files["photo"][0])
    try:
        return await while_connected(request, _answer(server, user, question))
    finally:
        with suppress(SQLAlchemyError):  # Retention then removes it.
            await run_in_threadpool(remove_jobs, server.engine, server.store, [question])


def _ask(server: Context, user: User, job: Record, photo: LocalBlob) -> str:
    row = {name: getattr(job, name) for name in ("model_id", "model_name", "options")}
    row |= {"id": (question := new_id()), "task": "answer", "owner": user.name, "original": job.id}
    row["content_key"] = question  # It shares a result with no other.
    with server.store.adding([photo]), server.engine.begin() as db:
        quotas.lock_account(db, user)
        find(db, user, jobs, job.id, keep=True)
        size = db.scalar(select(models.c.size).where(models.c.id == job.model_id)) or 0
        db.execute(insert(jobs).values(created_at=Now()), row | expected_load(size, 0, server.settings))
        attach(db, question, {"photo": [photo]})
    server.broker.wake_a_worker()
    return question


async def _answer(server: Context, user: User, question: str) -> Example:
    start_by = time.monotonic() + START_SECONDS
    while True:
        await server.watcher.wait(question, user, _LOOK_SECONDS)
        if answer := await run_in_threadpool(_outcome, server, question, time.monotonic() > start_by):
            return answer


def _outcome(server: Context, question: str, is_late: bool) -> Example | None:
    """None while there is still hope of one."""
    with server.engine.connect() as db:
        row = db.execute(select(jobs).where(jobs.c.id == question)).first()
        made = {blob.name: blob for blob in attached(db, question, "result")}
    if row is None:
        raise HTTPException(404, "The job has just been deleted.")
    if (row.status == "queued" and is_late) or server.watcher.closed:
        raise retry_later(503, "No worker is free to look at the photo. Try again shortly.", 5)
    if row.status in UNFINISHED:
        return None
    if row.status == "succeeded":
        return Example.model_validate_json(server.store.read(made[protocol.ANSWER]))
    error = JobError.model_validate(row.error)
    raise HTTPException(410, FILES_LOST) if error.message == FILES_LOST else refusal(error)
