"""Turns every kind of failure into `application/problem+json`."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from compiler.errors import CompileError
from service.schemas import Problem
from workers.errors import DISK_FULL, FILES_LOST, is_database_away, is_disk_full
from workers.outages import Away
from workers.store.storage import FileLost

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_MEANINGS = {
    400: "The request is malformed.",
    401: "The token is missing, wrong or revoked.",
    403: "A server without tokens was called from another site.",
    404: "There is no such thing, or it is another user's.",
    409: "Not in its present state.",
    410: "Its files are missing from the server's storage.",
    413: "Over a limit of size or count.",
    415: "The body is not `multipart/form-data`.",
    422: "A field, an option or the model is at fault.",
    429: "Over a rate limit or a quota. See `Retry-After`.",
    503: "A part of the server is away. See `Retry-After`.",
    507: "The server's disk is full.",
}


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def retry_later(status: int, detail: str, seconds: int) -> HTTPException:
    return HTTPException(status, detail, {"Retry-After": str(seconds)})


def explain(error: Exception) -> Response:
    match error:
        case HTTPException():
            return _problem(error.status_code, error.detail, error.headers)
        case CompileError():
            return _problem(422, str(error), fix=error.fix)
        case RequestValidationError():
            return _problem(422, " ".join(f'"{fault["loc"][:2][-1]}": {fault["msg"]}.' for fault in error.errors()))
        case ClientDisconnect():
            return _problem(400, "The client hung up.")
        case FileLost():
            log.error("A file is missing from the storage. `kpuforge storage check` lists all that are.")
            return _problem(410, FILES_LOST)
    is_outage = isinstance(error, Away) or is_database_away(error)
    log.error(
        "A request failed", exc_info=None if is_outage else error, extra={"reason": str(getattr(error, "orig", error))}
    )
    if is_disk_full(error):
        return _problem(507, DISK_FULL)
    if is_database_away(error):
        return _problem(503, "The server's database is not answering. Try again shortly.", {"Retry-After": "2"})
    if isinstance(error, Away | OSError):
        return _problem(503, "The server's storage is not answering. Try again shortly.", {"Retry-After": "5"})
    return _problem(500, "A fault in kpuforge. The server's log has the details.")


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: Any) -> Response:
    problem = Problem.model_construct(title=HTTPStatus(status).phrase, status=status, detail=detail, **more)
    # The standard encoder escapes whatever a user's text holds, half a surrogate pair included.
    return Response(json.dumps(vars(problem)), status, headers, MEDIA_TYPE)
