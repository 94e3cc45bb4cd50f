"""For load balancers and Prometheus. These need no token, and so say nothing about any user."""

from __future__ import annotations

import logging
from collections.abc import Callable

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from service.api.context import Server
from service.api.problems import documented, retry_later
from service.schemas import Health, Readiness
from workers import broker
from workers.store.presence import live_slots

log = logging.getLogger(__name__)
router = APIRouter(tags=["server"])


@router.get("/healthz")
async def check_alive() -> Health:
    """The API process answers."""
    return Health()


@router.get("/readyz", responses=documented(503))
def check_ready(server: Server) -> Readiness:
    """The database, the broker, the storage and a worker answer. If not, the 503 names those that do not."""

    def slots() -> int:
        with server.engine.connect() as db:
            return live_slots(db)

    def find_a_worker() -> None:
        if not slots():
            raise LookupError("no heartbeat")

    probes: dict[str, Callable[[], object]] = {
        "database": slots,
        "broker": lambda: broker.ping(server.celery),
        "storage": server.store.ping,
        "worker": find_a_worker,
    }
    silent = []
    for part, probe in probes.items():
        try:
            probe()
        except Exception as error:
            log.warning("Not ready", extra={"part": part, "reason": str(error)})
            silent.append(part)
    if silent:
        raise retry_later(503, f"No answer from: {', '.join(silent)}.", 2)
    return Readiness(checks=list(probes))


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """Prometheus's text format."""
    return PlainTextResponse(
        generate_latest(request.app.state.metrics.registry), media_type="text/plain; version=0.0.4"
    )
