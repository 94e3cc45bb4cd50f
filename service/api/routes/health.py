"""For load balancers and Prometheus. These need no token, and so say nothing about any user."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from service.api.context import Server
from service.api.problems import documented, retry_later
from service.schemas import Health, Readiness
from workers.store.presence import live_slots, without_storage

log = logging.getLogger(__name__)
router = APIRouter(tags=["server"])


@router.get("/healthz")
async def check_alive() -> Health:
    """The API process answers."""
    return Health()


@router.get("/readyz", responses=documented(503))
async def check_ready(server: Server) -> Readiness:
    """The database, the broker, the storage and a worker answer. If not, the 503 names those that do not."""

    def count_workers() -> tuple[int, int]:
        with server.engine.connect() as db:
            return live_slots(db), without_storage(db)

    probes: dict[str, Callable[[], object]] = {
        "database": count_workers,
        "broker": server.broker.check,
        "storage": server.store.storage.check,
    }
    # All at once, so that their deadlines do not add up.
    replies = await asyncio.gather(*map(run_in_threadpool, probes.values()), return_exceptions=True)
    faults = {part: reply for part, reply in zip(probes, replies, strict=True) if isinstance(reply, Exception)}
    for part, fault in faults.items():
        log.warning("Not ready", extra={"part": part, "reason": str(fault)})
    slots, cut_off = replies[0] if isinstance(replies[0], tuple) else (0, 0)
    warnings = [f"Workers that cannot reach the storage, and take no jobs: {cut_off}."] * bool(cut_off)
    if silent := [*faults, *["worker"] * (not slots)]:
        raise retry_later(503, " ".join([f"No answer from: {', '.join(silent)}.", *warnings]), 2)
    return Readiness(checks=[*probes, "worker"], warnings=warnings)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """Prometheus's text format."""
    return PlainTextResponse(
        generate_latest(request.app.state.metrics.registry), media_type="text/plain; version=0.0.4"
    )
