"""What passes between a child and the process that asked for it: messages of JSON, and files in the child's folder."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel

from workers.limits import MB, Limits
from workers.outcome import JobError

MAX_MESSAGE_BYTES = 2 * MB

# The child reads these,
MODEL = "model/model.onnx"
"""Alone in its folder, where the compiler looks for external data. The content tells the format."""
SCHEME = "quant-scheme.json"
# and writes these.
DUMPS = "dumps"
OUTPUT = "output.txt"
KMODEL = "model.kmodel"
REPORT = "report.json"
MADE_SCHEME = "QuantScheme.json"
SAMPLE = "sample.npz"
ANSWER = "answer.json"
RESULTS = {"compile": (KMODEL, REPORT, MADE_SCHEME, SAMPLE), "answer": (ANSWER,)}


class Request(BaseModel):
    task: Literal["compile", "answer", "inspect", "list_ops", "bundle"]
    folder: str
    limits: Limits
    options: dict[str, Any] = {}
    calibration: list[str] = []
    """Paths within the folder."""
    evaluation: dict[str, str] = {}
    """For each path within the folder, the name and folders that its sender gave it."""
    photo: str = ""
    """For `answer`, which also reads KMODEL and REPORT."""
    cost_server: str | None = None


class Message(BaseModel):
    """One field is set in each."""

    pid: int | None = None
    progress: tuple[str, float] | None = None
    dump: str | None = None
    """The name of a dump that is now complete."""
    answer: dict[str, Any] | None = None
    error: JobError | None = None
    exit_code: int | None = None
    """Negative for a signal."""


def out_of_memory(limits: Limits, *culprits: str) -> JobError:
    return JobError(
        kind="limit",
        message=f"It needed more than the {limits.max_job_memory_mb} MB of memory that this server allows "
        + " ".join(["(KPUFORGE_MAX_JOB_MEMORY_MB).", *culprits])
        + " Use a smaller input size, or compile on your own machine.",
    )
