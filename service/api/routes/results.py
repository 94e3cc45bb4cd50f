"""What a job made."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from sqlalchemy import Connection, select

from compiler.report.schema import Report
from service.api.accounts.access import Caller
from service.api.context import Context, Server
from service.api.downloads import Download, streamed
from service.api.hang_ups import while_connected
from service.api.jobs.lookup import FoundJob, require_success
from service.api.jobs.views import view
from service.api.problems import documented
from service.schemas import Dump, DumpList
from service.text import printable
from service.zips import Streamed, zip_chunks
from workers.child import protocol
from workers.limits import MB
from workers.store.attachments import Role, attached
from workers.store.files import Blob
from workers.store.history import Record
from workers.store.storage import FileLost
from workers.store.tables import events, jobs


async def _unless_deleted(job: FoundJob, server: Server) -> AsyncIterator[None]:
    """A file that goes missing during a request is not lost, if that is because its job is being deleted."""

    def require_kept() -> None:
        with server.engine.connect() as db:
            _require_kept(db, job)

    try:
        yield
    except FileLost:
        await run_in_threadpool(require_kept)
        raise


router = APIRouter(
    prefix="/v1/jobs/{job_id}",
    tags=["results"],
    dependencies=[Depends(_unless_deleted)],
    responses=documented(404, 410),
)

_BINARY, _JSON, _TEXT, _ZIP = "application/octet-stream", "application/json", "text/plain", "application/zip"


def _gives(media_type: str, *problems: int) -> dict[str, Any]:
    schema = {"type": "object"} if media_type == _JSON else {"type": "string", "contentMediaType": media_type}
    responses = {200: {"content": {media_type: {"schema": schema}}}, **documented(*problems)}
    return {"response_class": Response, "responses": responses}


@router.get("/kmodel", **_gives(_BINARY, 409))
def get_kmodel(job: FoundJob, server: Server) -> Response:
    """The compiled model."""
    return _download(server, _results(server, job)[protocol.KMODEL], _BINARY, _saved_as(job, ".kmodel"))


@router.get("/report", response_model=Report, responses=documented(409))
def get_report(job: FoundJob, server: Server) -> Response:
    """Warnings, accuracy, estimated latency, and where each layer runs."""
    return _download(server, _results(server, job)[protocol.REPORT], _JSON, _saved_as(job, "-report.json", "inline"))


@router.get("/quant-scheme", **_gives(_JSON, 409))
def get_quant_scheme(job: FoundJob, server: Server) -> Response:
    """The ranges and types that were chosen, to edit and send back as `quant_scheme`."""
    if not (scheme := _results(server, job).get(protocol.MADE_SCHEME)):
        raise HTTPException(404, "The job made no quant scheme: it quantised nothing, or export_quant_scheme was off.")
    return _download(server, scheme, _JSON, _saved_as(job, "-QuantScheme.json", "inline"))


@router.get("/bundle.zip", **_gives(_ZIP, 409, 413, 507))
async def get_bundle(request: Request, job: FoundJob, server: Server, user: Caller) -> Response:
    """The kmodel with all that is needed to check it on a board."""
    results, options = await run_in_threadpool(_results, server, job), view(job._asdict()).options
    with ExitStack() as resources:
        folder = resources.enter_context(server.store.scratch())
        paths = await while_connected(request, server.errands.lay_out_bundle(user.name, results, options, folder))
        chunks = zip_chunks({name: streamed(path) for name, path in paths.items()})
        return await run_in_threadpool(Download, chunks, _ZIP, _saved_as(job, "-bundle.zip"), resources)


@router.get("/log", response_class=PlainTextResponse)
def get_log(job: FoundJob, server: Server) -> Response:
    """What has happened to the job so far; once it ends, also whatever the compiler printed."""
    with server.engine.connect() as db:
        history = db.execute(select(events).where(events.c.job_id == job.id).order_by(events.c.revision)).all()
    lines = []
    for event in history:
        what = event.note or (f"{event.progress:4.0%} {event.stage}" if event.status == "running" else "")
        lines.append(f"{datetime.fromtimestamp(event.at, UTC):%F %T.%f}"[:-3] + f"Z {event.status:9} {what}".rstrip())
    if output := _files(server, job, "result").get(protocol.OUTPUT):
        try:
            lines += (
                b"".join(server.store.storage.read(output.digest, min(output.size, MB)))
                .decode(errors="replace")
                .splitlines()
            )
        except FileLost:
            lines.append("What the compiler printed is missing from the server's storage.")
    if error := view(job._asdict()).error:
        lines.append(f"Error: {error.message}")
    return PlainTextResponse(printable("\n".join(lines)) + "\n", headers=_saved_as(job, "-log.txt", "inline"))


@router.get("/dumps")
def list_dumps(job: FoundJob, server: Server) -> DumpList:
    """The graph after each pass, and the listings. They appear when the job ends, however it ends."""
    path = router.prefix.format(job_id=job.id)
    blobs = _files(server, job, "dump").values()
    return DumpList(
        items=[Dump(name=x.name, size=x.size, sha256=x.digest, url=f"{path}/dumps/{quote(x.name)}") for x in blobs]
    )


@router.get("/dumps/{name}", **_gives(_TEXT))
def get_dump(name: str, job: FoundJob, server: Server) -> Response:
    """One dump."""
    if not (dump := _files(server, job, "dump").get(name)):
        raise HTTPException(404, f'The job has no dump "{name[:100]}". Its /dumps lists them.')
    return _download(server, dump, _TEXT)


@router.get("/dumps.zip", **_gives(_ZIP))
def get_all_dumps(job: FoundJob, server: Server) -> Response:
    """Every dump."""
    dumps = _files(server, job, "dump")
    if not server.store.holds(dumps.values()):
        raise FileLost
    members = {name: Streamed(blob.size, partial(server.store.chunks, blob)) for name, blob in dumps.items()}
    return Download(zip_chunks(members), _ZIP, _saved_as(job, "-dumps.zip"))


def _files(server: Context, job: Record, role: Role) -> dict[str, Blob]:
    with server.engine.connect() as db:
        found = {blob.name: blob for blob in attached(db, job.id, role)}
        if not found:  # A job that is gone must not pass for one that made nothing.
            _require_kept(db, job)
    return found


def _require_kept(db: Connection, job: Record) -> None:
    if not db.scalar(select(jobs.c.id).where(jobs.c.id == job.id)):
        raise HTTPException(404, "The job has just been deleted.")


def _results(server: Context, job: Record) -> dict[str, Blob]:
    require_success(job)
    return _files(server, job, "result")


def _saved_as(job: Record, ending: str, how: str = "attachment") -> dict[str, str]:
    name = PurePosixPath(job.model_name).stem + ending
    encoded = quote(name, safe="")
    # `curl -J` reads only the first form.
    return {"Content-Disposition": f"{how}; filename=\"{encoded}\"; filename*=UTF-8''{encoded}"}


def _download(server: Context, blob: Blob, media_type: str, headers: dict[str, str] | None = None) -> Response:
    headers = {"Content-Length": str(blob.size), "ETag": f'"{blob.digest}"', **(headers or {})}
    return Download(server.store.chunks(blob), media_type, headers)
