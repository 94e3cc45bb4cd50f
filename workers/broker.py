"""Celery, on Redis or within one process. A message only wakes a worker: the database says which job is next."""

from __future__ import annotations

import logging
import os
import queue
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery

from workers.errors import SetupError
from workers.outages import Part
from workers.settings import Settings

log = logging.getLogger(__name__)

TASK = "kpuforge.compile"
_MOST_UNSENT = 64


def celery_app(settings: Settings) -> Celery:
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # It is some other program's, and Celery would put it before our settings.
    options: dict[str, Any]
    if not settings.has_redis:
        url, options = "memory://", {"polling_interval": 0.02}
    else:
        url, options = _redis_url(settings), {"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0}
    app = Celery("kpuforge", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=url,
        broker_transport_options=options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue="kpuforge",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def _redis_url(settings: Settings) -> str:
    """Left to itself, Kombu checks no certificate, nor does it when it cannot read `ssl_cert_reqs`."""
    url = settings.broker_url or ""
    if url.startswith(("redis://", "redis+socket://")):
        return url
    if not url.startswith("rediss://"):
        raise SetupError("KPUFORGE_BROKER_URL must be redis://HOST:PORT/0 or rediss://…, or unset on one machine.")
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    demand = given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if demand not in ("required", "optional", "none"):
        raise SetupError('In KPUFORGE_BROKER_URL, ssl_cert_reqs must be "required" or "none".')
    checks = {"ssl_check_hostname": str(demand != "none").lower()} | given | {"ssl_cert_reqs": demand}
    return f"{address}?{urlencode(checks)}"


class Broker:
    """The API's end. It sends from a thread of its own, so that no request waits for the broker."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._is_heard = settings.has_redis or settings.concurrency > 0
        self._unsent: queue.Queue[None] = queue.Queue(_MOST_UNSENT)
        self.check = Part("broker", self._ping).check
        threading.Thread(target=self._send, daemon=True).start()

    def wake_a_worker(self) -> None:
        """Never fails: the job is safe in the database, where an idle worker finds it within a second anyway."""
        if self._is_heard:
            with suppress(queue.Full):
                self._unsent.put_nowait(None)

    def _send(self) -> None:
        while True:
            self._unsent.get()
            try:
                self._app.send_task(TASK, ignore_result=True)
            except Exception as error:
                log.warning("The broker took no message", extra={"reason": str(error)})

    def _ping(self) -> None:
        with self._app.connection_for_write() as connection:
            channel = connection.ensure_connection(max_retries=0).default_channel
            channel.queue_declare(self._app.conf.task_default_queue)
