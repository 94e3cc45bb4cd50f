"""Which job a worker may start: one that fits in its memory, and that leaves a slot for small jobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workers.limits import MB, Limits
from workers.store.history import Record

_BASE_MB, _MB_PER_MODEL_MB = 400, 7
"""The peaks in docs/compile-time.md lie near this line."""
_MOST_SMALL_MB = 1024
_MOST_SMALL_EVALUATION_MB = 32


def expected_load(model_bytes: int, evaluation_bytes: int, limits: Limits) -> dict[str, Any]:
    """A job's columns. They follow from sizes alone, since only a child may look inside an upload."""
    memory = _BASE_MB + _MB_PER_MODEL_MB * model_bytes // MB
    is_large = memory > _MOST_SMALL_MB or evaluation_bytes > _MOST_SMALL_EVALUATION_MB * MB
    return {"expected_mb": min(memory, limits.max_job_memory_mb), "is_large": is_large}


def choose(running: list[Record], slots: int, memory_mb: int, next_job: Callable[[bool], Record | None]) -> str | None:
    """The id of the job to start. `next_job` gives the one whose turn it is: among the small ones, if told True.

    One large and one small job may always run, whatever they are expected to need. So neither kind waits for ever.
    """
    large = sum(job.is_large for job in running)
    small, free_mb = len(running) - large, memory_mb - sum(job.expected_mb for job in running)
    job = next_job(False) if len(running) < slots else None
    if job and job.is_large:
        if (large < slots - 1 and job.expected_mb <= free_mb) or (not large and small <= 1):
            return job.id
        # Small jobs may pass it while it waits for a large one, but not while it waits for them.
        job = next_job(True) if large else None
    return job.id if job and (job.expected_mb <= free_mb or not small) else None
