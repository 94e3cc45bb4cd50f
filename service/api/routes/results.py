"""What a job made."""

from __future__ import annotations

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from sqlalchemy import select

from compiler.report.schema import Report
from service.api.context import Context, Server
from service.api.jobs.lookup import FoundJob, require_success
from service.api.problems import documented
from service.schemas import Dump, DumpList
from workers.child import protocol
from workers.limits import MB
from workers.store.attachments import Role, attached
from workers.store.files import Blob
from workers.store.history import Record
from workers.store.tables import events

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"], responses=documented(404))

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


@router.get("/bundle.zip", **_gives(_ZIP, 409))
def get_bundle(job: FoundJob, server: Server) -> Response:
    """The kmodel with all that is needed to check it on a board."""
    from service.bundle import build_bundle

    made = {name: server.store.read(blob.digest) for name, blob in _results(server, job).items()}
    scheme = made[protocol.MADE_SCHEME].decode() if protocol.MADE_SCHEME in made else None
    report = json.loads(made[protocol.REPORT])
    bundle = build_bundle(made[protocol.KMODEL], report, job.options, scheme, made.get(protocol.SAMPLE))
    return Response(bundle, media_type=_ZIP, headers=_saved_as(job, "-bundle.zip"))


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
        with server.store.open(output.digest) as file:
            lines += file.read(MB).decode(errors="replace").splitlines()
    if job.error:
        lines.append(f"Error: {job.error['message']}")
    return PlainTextResponse("\n".join(lines) + "\n", headers=_saved_as(job, "-log.txt", "inline"))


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


@router.get("/dumps.zip", **_gives(_ZIP, 507))
def get_all_dumps(job: FoundJob, server: Server) -> Response:
    """Every dump."""
    with server.store.scratch() as folder, ExitStack() as on_error:
        # The open file outlives its folder.
        file = on_error.enter_context((folder / "dumps.zip").open("w+b"))
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, blob in _files(server, job, "dump").items():
                with server.store.open(blob.digest) as source, archive.open(name, "w") as target:
                    shutil.copyfileobj(source, target)
        on_error.pop_all()
    headers = _saved_as(job, "-dumps.zip") | {"Content-Length": str(file.tell())}
    file.seek(0)
    return StreamingResponse(_chunks(file), media_type=_ZIP, headers=headers)


def _files(server: Context, job: Record, role: Role) -> dict[str, Blob]:
    with server.engine.connect() as db:
        return {blob.name: blob for blob in attached(db, job.id, role)}


def _results(server: Context, job: Record) -> dict[str, Blob]:
    require_success(job)
    if not (results := _files(server, job, "result")):
        raise HTTPException(404, "The job has just been deleted.")
    return results


def _saved_as(job: Record, ending: str, how: str = "attachment") -> dict[str, str]:
    name = PurePosixPath(job.model_name).stem + ending
    encoded = quote(name, safe="")
    # `curl -J` reads only the first form.
    return {"Content-Disposition": f"{how}; filename=\"{encoded}\"; filename*=UTF-8''{encoded}"}


def _download(server: Context, blob: Blob, media_type: str, headers: dict[str, str] | None = None) -> Response:
    headers = {"Content-Length": str(blob.size), "ETag": f'"{blob.digest}"', **(headers or {})}
    if blob.size <= MB:
        return Response(server.store.read(blob.digest), media_type=media_type, headers=headers)
    return StreamingResponse(_chunks(server.store.open(blob.digest)), media_type=media_type, headers=headers)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(MB), b"")
