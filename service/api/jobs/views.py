"""A job's row as its user sees it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection

from service.schemas import Job, JobLinks
from workers.outcome import JobError
from workers.store.history import Record
from workers.store.leases import queue_places

log = logging.getLogger(__name__)

_STAND_INS: dict[str, Any] = {
    "options": {},
    "digests": {},
    "status": "failed",
    "error": JobError(kind="internal", message="This job's record is damaged. Delete it, and submit it again."),
    "progress": 0,
    "created_at": 0,
    "attempts": 0,
    "calibration_files": 0,
    "evaluation_files": 0,
    "model_name": "",
}
"""For fields that may not be null."""


def present(db: Connection, rows: Sequence[Record]) -> list[Job]:
    places = queue_places(db, [row.id for row in rows if row.status == "queued"])
    return [view(row._asdict() | {"queue_place": places.get(row.id)}) for row in rows]


def view(job: dict[str, Any]) -> Job:
    """A field that cannot be read is left blank, so that one damaged row never takes a whole list with it."""
    fields = job | {"links": _links(job)}
    try:
        return Job.model_validate(fields)
    except ValidationError as error:
        damaged = {str(problem["loc"][0]) for problem in error.errors()}
        log.warning("A job's record is damaged", extra={"job_id": job["id"], "fields": sorted(damaged)})
        return Job.model_validate(fields | {name: _STAND_INS.get(name) for name in damaged})


def _links(job: dict[str, Any]) -> JobLinks:
    path = f"/v1/jobs/{job['id']}"
    succeeded = job["status"] == "succeeded"
    return JobLinks(
        self=path,
        model=f"/v1/models/{job['model_id']}",
        original=f"/v1/jobs/{job['original']}" if job["original"] else None,
        events=f"{path}/events",
        cancel=f"{path}/cancel",
        log=f"{path}/log",
        dumps=f"{path}/dumps",
        dumps_zip=f"{path}/dumps.zip",
        kmodel=f"{path}/kmodel" if succeeded else None,
        report=f"{path}/report" if succeeded else None,
        bundle=f"{path}/bundle.zip" if succeeded else None,
        answers=f"{path}/answers" if succeeded else None,
        quant_scheme=f"{path}/quant-scheme" if job["made_quant_scheme"] else None,
    )
