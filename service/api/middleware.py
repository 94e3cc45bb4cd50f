"""What happens round every request: protective headers, a problem for any failure, a log line and a measurement."""

from __future__ import annotations

import logging
import time

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api.metrics import Metrics
from service.api.problems import explain

log = logging.getLogger("service.requests")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, replied = time.perf_counter(), False

        async def reply(message: Message) -> None:
            nonlocal replied
            if message["type"] == "http.response.start":
                replied = True
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                self._record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, reply)
        except Exception as error:
            if replied:
                raise  # The server breaks the connection, so that half a file cannot pass for a whole one.
            # Here rather than in a handler for Exception, whose reply would lack the CORS headers.
            await explain(error)(scope, receive, reply)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        operation = getattr(scope.get("endpoint"), "__name__", "other")
        self._metrics.requests.labels(operation, status).inc()
        self._metrics.latency.labels(operation).observe(seconds)
        known = {"user": scope.get("state", {}).get("user"), "job_id": scope.get("path_params", {}).get("job_id")}
        fields = {"method": scope["method"], "path": scope["path"], "status": status, "ms": round(seconds * 1000, 1)}
        log.info("Request", extra=fields | {name: value for name, value in known.items() if value})
