"""Tells the operator's addresses when a job ends, signed as the Standard Webhooks specification describes.

A delivery is recorded with its job, and falls due when the job ends. So it outlasts any restart, and whichever API
process comes first sends it. One that dies while sending leaves it to be sent again, under the same id.
"""

from __future__ import annotations

import base64
import binascii
import hashlib
import hmac
import json
import logging
import threading
import time
from contextlib import suppress

import httpx
from sqlalchemy import Connection, Engine, delete, insert, select, update
from sqlalchemy.exc import SQLAlchemyError

from service.api.jobs.views import view
from workers.errors import SetupError
from workers.settings import Settings
from workers.store.database import Now
from workers.store.history import Record
from workers.store.tables import deliveries, jobs

log = logging.getLogger(__name__)

PAUSES = 1, 5, 30, 120, 600, 3600, 4 * 3600, 18 * 3600
"""Seconds before each retry."""
_ANSWER_SECONDS = 10
_SENDING_SECONDS = 60
_LOOK_SECONDS = 0.5
_LEAST_KEY_BYTES = 24


class Webhooks:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        """Raises SetupError."""
        self._engine = engine
        urls = map(_checked_url, settings.webhook_urls.replace(",", " ").split())
        self._urls = {hashlib.sha256(str(url).encode()).hexdigest(): url for url in urls}
        self._key = _signing_key(settings.webhook_secret.get_secret_value()) if self._urls else b""

    def start(self) -> None:
        for address in self._urls:  # A thread each, so that a slow address holds up no other.
            threading.Thread(target=self._serve, args=[address], daemon=True).start()

    def owe(self, db: Connection, job_id: str) -> None:
        for address in self._urls:
            db.execute(insert(deliveries).values(job_id=job_id, address=address))

    def _serve(self, address: str) -> None:
        with httpx.Client(timeout=_ANSWER_SECONDS) as http:
            while True:
                try:
                    with suppress(SQLAlchemyError):
                        while job := self._take(address):
                            self._settle(address, job, self._post(http, address, job))
                except Exception:
                    log.exception("A webhook could not be made")
                time.sleep(_LOOK_SECONDS)

    def _take(self, address: str) -> Record | None:
        is_due = (deliveries.c.address == address) & (deliveries.c.due_at < Now())
        ended = select(jobs, deliveries.c.tries).join(deliveries).where(is_due, jobs.c.finished_at.is_not(None))
        with self._engine.begin() as db:
            if job := db.execute(ended.order_by(deliveries.c.due_at, jobs.c.finished_at).limit(1)).first():
                taking = update(deliveries).where(is_due, deliveries.c.job_id == job.id)
                return job if db.execute(taking.values(due_at=Now() + _SENDING_SECONDS)).rowcount else None
        return None

    def _post(self, http: httpx.Client, address: str, row: Record) -> str | None:
        """Why it failed, if it did."""
        job = view(row._asdict()).model_dump(mode="json")
        body = json.dumps({"type": f"job.{job['status']}", "timestamp": job["finished_at"], "data": job})
        headers = {"webhook-id": f"msg_{row.id}", "webhook-timestamp": str(int(time.time()))}
        signature = hmac.digest(self._key, ".".join([*headers.values(), body]).encode(), "sha256")
        headers |= {"webhook-signature": f"v1,{base64.b64encode(signature).decode()}"}
        headers |= {"Content-Type": "application/json"}
        try:
            # Its reply is not read, and a redirect is not followed.
            with http.stream("POST", self._urls[address], content=body, headers=headers) as reply:
                return None if reply.is_success else f"status {reply.status_code}"
        except httpx.HTTPError as error:
            return type(error).__name__

    def _settle(self, address: str, job: Record, fault: str | None) -> None:
        this = (deliveries.c.address == address) & (deliveries.c.job_id == job.id)
        again = fault is not None and job.tries < len(PAUSES)
        with self._engine.begin() as db:
            if again:
                db.execute(update(deliveries).where(this).values(tries=job.tries + 1, due_at=Now() + PAUSES[job.tries]))
            else:
                db.execute(delete(deliveries).where(this))
        known = {"job_id": job.id, "host": self._urls[address].host}  # The rest of a URL may be a secret.
        if fault:
            log.warning("Webhook failed" if again else "Webhook given up", extra=known | {"reason": fault})
        else:
            log.info("Webhook sent", extra=known)


def _checked_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise SetupError("KPUFORGE_WEBHOOK_URLS must be addresses that begin with http:// or https://.")


def _signing_key(secret: str) -> bytes:
    with suppress(binascii.Error, ValueError):
        if len(key := base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)) >= _LEAST_KEY_BYTES:
            return key
    raise SetupError(
        f"Webhooks need KPUFORGE_WEBHOOK_SECRET: {_LEAST_KEY_BYTES} or more random bytes in base64, "
        "as `openssl rand -base64 32` prints."
    )
