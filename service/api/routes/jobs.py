"""Submitting, following and ending jobs."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sse_starlette import EventSourceResponse, ServerSentEvent

from service.api.accounts.access import Caller
from service.api.accounts.tokens import User
from service.api.context import Context, Server
from service.api.hang_ups import while_connected
from service.api.jobs import submission
from service.api.jobs.lookup import FoundJob, find, page, visible
from service.api.jobs.search import JobQuery
from service.api.jobs.uploads import receive_form, request_body
from service.api.jobs.views import present, view
from service.api.problems import documented
from service.schemas import Job, JobEvent, JobPage
from workers.outcome import UNFINISHED
from workers.store.history import change
from workers.store.retention import remove_jobs
from workers.store.tables import events, jobs

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

MAX_WAIT_SECONDS = 3600


@router.post(
    "",
    status_code=202,
    responses=documented(400, 404, 413, 415, 507),
    openapi_extra=request_body(submission.JOB_FIELDS),
)
async def submit_job(
    request: Request,
    response: Response,
    server: Server,
    user: Caller,
    idempotency_key: Annotated[
        str | None, Header(pattern="^[ -~]{1,255}$", description="A retry with the same key returns the same job.")
    ] = None,
) -> Job:
    """Queue a compile. `Location` is the job's path."""
    await run_in_threadpool(submission.refuse_early, server, user, idempotency_key)
    async with contextmanager_in_threadpool(server.store.scratch()) as folder:
        form = await receive_form(request, submission.JOB_FIELDS, folder, server.settings)
        job = await run_in_threadpool(submission.add_job, server, user, form, idempotency_key)
    log.info("Job accepted", extra={"job_id": job.id, "user": user.name, "model": job.model_name, "cached": job.cached})
    if job.status == "queued":
        server.broker.wake_a_worker()
    response.headers["Location"] = job.links.self
    return job


@router.get("")
def list_jobs(request: Request, server: Server, user: Caller, query: Annotated[JobQuery, Query()]) -> JobPage:
    """Your jobs that pass every filter given; for an admin, everyone's."""
    with server.engine.connect() as db:
        rows, paging = page(db, request, jobs, visible(user, jobs) & query.condition(), query.limit, query.cursor)
        return JobPage(items=present(db, rows), **paging)


@router.get("/{job_id}", responses=documented(404))
async def get_job(
    request: Request,
    job: FoundJob,
    server: Server,
    user: Caller,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Hold for so many seconds, or until it ends.")
    ] = 0,
) -> Job:
    """One job."""
    if wait and job.status in UNFINISHED:
        await while_connected(request, server.watcher.wait(job.id, user, wait))
    elif job.status != "queued":
        return view(job._asdict())
    return await run_in_threadpool(_latest, server, user, job.id)


@router.get(
    "/{job_id}/events",
    response_class=Response,
    responses={
        200: {"description": "Each event's data is a `JobEvent`.", "content": {"text/event-stream": {}}},
        204: {"description": "The job has ended, and the client has had every event."},
        **documented(404),
    },
)
async def follow_job(
    job: FoundJob, server: Server, user: Caller, last_event_id: Annotated[int, Header(ge=0, lt=1 << 31)] = 0
) -> Response:
    """Server-sent events: all that has happened to the job since `Last-Event-ID`, until it ends."""
    if job.status not in UNFINISHED and last_event_id >= job.revision:
        return Response(status_code=204)  # This is what stops a browser from reconnecting.

    async def stream() -> AsyncIterator[ServerSentEvent]:
        seen = min(last_event_id, job.revision)
        # The stream just ends if the token is revoked or the database is away. A client that reconnects is told which.
        with suppress(HTTPException, SQLAlchemyError):
            while not server.watcher.closed:
                news, unfinished = await run_in_threadpool(_events_after, server, job.id, seen)
                for seen, event in news.items():
                    yield ServerSentEvent(event.model_dump_json(), id=str(seen), sep="\n")
                if not unfinished:
                    return
                await server.watcher.wait(job.id, user, MAX_WAIT_SECONDS, past_revision=seen)

    return EventSourceResponse(stream(), sep="\n")


@router.post("/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(job: FoundJob, server: Server, user: Caller) -> Job:
    """Stop a job, killing its compile. Cancelling twice does no harm."""
    with server.engine.begin() as db:
        change(db, jobs.c.id == job.id, f"Cancelled by {user.name}.", status="cancelled")
        job = find(db, user, jobs, job.id)
    if job.status != "cancelled":
        raise HTTPException(409, f"The job has already {job.status}.")
    return view(job._asdict())


@router.delete("/{job_id}", status_code=204, responses=documented(404))
def delete_job(job: FoundJob, server: Server) -> None:
    """Remove a job and its files, stopping it first if need be."""
    remove_jobs(server.engine, server.store, [job.id])


def _events_after(server: Context, job_id: str, seen: int) -> tuple[dict[int, JobEvent], bool]:
    """Events by number, and whether more will come."""
    with server.engine.connect() as db:
        job = db.execute(select(jobs).where(jobs.c.id == job_id)).first()
        if job is None:
            return {}, False
        query = select(events).where(events.c.job_id == job_id, events.c.revision.between(seen + 1, job.revision))
        rows = db.execute(query.order_by(events.c.revision)).all()
    news = {}
    for row in rows:
        ending = {"cached": False, "error": None} if row.status in UNFINISHED else view(job._asdict()).model_dump()
        news[row.revision] = JobEvent.model_validate(ending | row._asdict() | {"id": job_id})
    return news, job.status in UNFINISHED


def _latest(server: Context, user: User, job_id: str) -> Job:
    with server.engine.connect() as db:
        return present(db, [find(db, user, jobs, job_id)])[0]
