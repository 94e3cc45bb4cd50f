"""Prometheus metrics. Those about jobs come from the database, so they cover the workers on every machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Engine, func, select
from sqlalchemy.exc import SQLAlchemyError

from workers.outcome import Status
from workers.store.database import Now
from workers.store.presence import live_slots, without_storage
from workers.store.tables import IS_COMPILE, files, jobs

_RECENT = IS_COMPILE & (jobs.c.finished_at > Now() - 3600)
_COMPILED = _RECENT & (jobs.c.status == "succeeded") & ~jobs.c.cached
_GAUGES = {
    "oldest_queued_seconds": (
        "Age of the oldest queued job.",
        select(Now() - func.min(jobs.c.created_at)).where(jobs.c.status == "queued"),
    ),
    "recent_compiles": ("Compiles that succeeded in the last hour.", select(func.count()).where(_COMPILED)),
    "recent_cache_hits": ("Cache hits in the last hour.", select(func.count()).where(_RECENT, jobs.c.cached)),
    "recent_compile_seconds": (
        "Mean time of those compiles.",
        select(func.avg(jobs.c.finished_at - jobs.c.started_at)).where(_COMPILED),
    ),
    "recent_wait_seconds": (
        "Mean time that those compiles were queued.",
        select(func.avg(jobs.c.started_at - jobs.c.created_at)).where(_COMPILED),
    ),
    "stored_bytes": ("Size of all stored files.", select(func.sum(files.c.size))),
}


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "kpuforge_http_requests", "Requests answered.", ["operation", "status"], registry=self.registry
        )
        self.latency = Histogram(
            "kpuforge_http_request_seconds", "Time until the reply began.", ["operation"], registry=self.registry
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        answered = False
        with suppress(SQLAlchemyError), self._engine.connect() as db:
            counts = dict(db.execute(select(jobs.c.status, func.count()).where(IS_COMPILE).group_by("status")).all())
            by_status = GaugeMetricFamily("kpuforge_jobs", "Jobs that are kept, by status.", labels=["status"])
            for status in get_args(Status):
                by_status.add_metric([status], counts.get(status, 0))
            yield by_status
            yield GaugeMetricFamily("kpuforge_worker_slots", "Compiles that live workers can run.", live_slots(db))
            yield GaugeMetricFamily("kpuforge_workers_without_storage", "They take no jobs.", without_storage(db))
            for name, (meaning, query) in _GAUGES.items():
                yield GaugeMetricFamily(f"kpuforge_{name}", meaning, float(db.scalar(query) or 0))
            answered = True
        yield GaugeMetricFamily("kpuforge_database_up", "Whether the database answered.", answered)
