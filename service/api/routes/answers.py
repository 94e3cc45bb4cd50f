"""Trying a finished job's kmodel on one more photo.

The question waits in the queue as a job that no list shows, so it has the turns, leases and limits of any other.
"""

from __future__ import annotations

from anyio import CancelScope
from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from sqlalchemy import insert, select

from compiler.errors import CompileError
from compiler.report.schema import Example
from service.api.accounts import quotas
from service.api.accounts.access import Caller
from service.api.accounts.tokens import User
from service.api.context import Context, Server
from service.api.hang_ups import while_connected
from service.api.jobs.lookup import FoundJob, find, new_id, require_success
from service.api.jobs.uploads import FormField, receive_form, request_body
from service.api.problems import documented, retry_later
from workers.broker import wake_a_worker
from workers.child import protocol
from workers.outcome import JobError
from workers.store.attachments import attach, attached
from workers.store.database import Now
from workers.store.files import LocalBlob
from workers.store.history import Record
from workers.store.retention import remove_jobs
from workers.store.tables import jobs

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])

FIELDS = {"photo": FormField("file", "A JPEG, PNG or other photo.")}
START_SECONDS = 10
"""How long a question waits for a free worker."""
_STATUS = {"limit": 413, "storage": 507}


@router.post(
    "/answers", responses=documented(400, 404, 409, 413, 415, 507), openapi_extra=request_body(FIELDS, ("photo",))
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
        return await while_connected(request, _answer(server, question))
    finally:
        with CancelScope(shield=True):
            await run_in_threadpool(remove_jobs, server.engine, server.store, [question])


def _ask(server: Context, user: User, job: Record, photo: LocalBlob) -> str:
    row = {name: getattr(job, name) for name in ("model_id", "model_name", "options")}
    row |= {"id": (question := new_id()), "task": "answer", "owner": user.name, "original": job.id}
    row["content_key"] = question  # It shares a result with no other.
    with server.store.adding([photo]), server.engine.begin() as db:
        quotas.lock_account(db, user)
        find(db, user, jobs, job.id, keep=True)
        db.execute(insert(jobs).values(created_at=Now()), row)
        attach(db, question, {"photo": [photo]})
    wake_a_worker(server.celery)
    return question


async def _answer(server: Context, question: str) -> Example:
    while True:
        await server.watcher.wait(question, START_SECONDS)
        if answer := await run_in_threadpool(_outcome, server, question):
            return answer


def _outcome(server: Context, question: str) -> Example | None:
    """None while a worker is at it."""
    with server.engine.connect() as db:
        row = db.execute(select(jobs).where(jobs.c.id == question)).first()
        made = {blob.name: blob for blob in attached(db, question, "result")}
    if row is None:
        raise HTTPException(404, "The job has just been deleted.")
    if row.status == "queued" or server.watcher.closed:
        raise retry_later(503, "No worker is free to look at the photo. Try again shortly.", 5)
    if row.status == "running":
        return None
    if row.status == "succeeded":
        return Example.model_validate_json(server.store.read(made[protocol.ANSWER].digest))
    error = JobError.model_validate(row.error)
    if error.kind == "input":
        raise CompileError(error.message)
    raise HTTPException(_STATUS.get(error.kind, 500), error.message)
