"""The JSON that the HTTP API sends. Light to import, so the client shares it."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from compiler.report.summary import ModelSummary
from workers.limits import Limits
from workers.outcome import JobError, Status

Verdict = Literal["good", "doubtful", "bad", "unmeasured"]


class Problem(BaseModel):
    """An error, as RFC 9457 describes."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy.")
    fix: dict[str, Any] = Field({}, description="Option values that would cure it; null resets an option.")


class JobLinks(BaseModel):
    """Paths on this server. A result's link is null until it exists."""

    self: str
    model: str
    original: str | None = None
    events: str
    cancel: str
    log: str
    dumps: str
    dumps_zip: str
    kmodel: str | None
    report: str | None
    quant_scheme: str | None
    bundle: str | None
    answers: str | None = Field(None, description="Takes a photo by POST.")


class JobEvent(BaseModel):
    """The data of one server-sent event. The last has a status that is neither `queued` nor `running`."""

    id: str = Field(description="The job's id.")
    status: Status
    stage: str | None = Field(description="The compiler's latest stage.")
    progress: float = Field(ge=0, le=1)
    cached: bool = Field(description="An identical job made the result.")
    error: JobError | None


class Job(JobEvent):
    owner: str
    model_id: str
    model_name: str
    options: dict[str, Any] = Field(description="Those that were given, and the service's defaults for dumps.")
    calibration_files: int = Field(description="How many were uploaded.")
    evaluation_files: int = Field(0, description="Likewise.")
    has_quant_scheme: bool = Field(description="Whether a quant scheme was uploaded.")
    digests: dict[str, str] = Field(
        {}, description="For `model` and each kind of file that it was given: equal where two jobs had the same."
    )
    original: str | None = Field(None, description="The job that this one compiles again, while that is kept.")
    queue_place: int | None = Field(None, description="Of a queued job; 1 is next.")
    verdict: Verdict | None = Field(None, description="The report's `verdict.level`.")
    latency_ms: float | None = Field(None, description="The report's estimate.")
    attempts: int = Field(description="How often a worker has started it.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    links: JobLinks


class Page(BaseModel):
    next_cursor: int | None = Field(description="Pass as `cursor` for the next page; null on the last.")
    next: str | None = Field(description="The path of the next page.")


class JobPage(Page):
    items: list[Job] = Field(description="Newest first.")


class Dump(BaseModel):
    name: str
    size: int
    sha256: str = Field(description="Equal for two dumps of equal text.")
    url: str


class DumpList(BaseModel):
    items: list[Dump] = Field(description="In pipeline order.")


class ModelFile(BaseModel):
    id: str
    owner: str
    name: str
    size: int
    sha256: str
    created_at: datetime


class Model(ModelSummary, ModelFile):
    """An uploaded model and what the compiler sees in it."""


class ModelPage(Page):
    items: list[ModelFile] = Field(description="Newest first.")


class Capabilities(BaseModel):
    version: str
    ops: dict[str, list[str]] = Field(description="Supported ops, by model format.")
    limits: Limits
    options_schema: dict[str, Any] = Field(description="JSON Schema of a job's `options`, with the service's defaults.")


class Account(BaseModel):
    name: str
    admin: bool
    token_required: bool
    stored_bytes: int = Field(description="What counts against `max_stored_mb`.")
    unfinished_jobs: int = Field(description="What counts against `max_unfinished_jobs`.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    checks: list[str] = Field(description="The parts that answered.")
    warnings: list[str] = []
