"""The states of a job, and why one failed."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED = ("queued", "running")


class JobError(BaseModel):
    kind: Literal["input", "limit", "crash", "storage", "internal"] = Field(
        description="`input`: the model, data or options are at fault. `limit`: it passed one of the server's limits. "
        "The rest are the server's fault."
    )
    message: str
    fix: dict[str, Any] = Field(default={}, description="Option values that would cure it; null resets an option.")
