"""Celery, on Redis or a folder. A message only wakes a worker: the database says which job is next."""

from __future__ import annotations

import logging
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES, filesystem
from kombu.utils.json import dumps, loads

from workers.errors import SetupError
from workers.settings import Settings

log = logging.getLogger(__name__)

TASK = "kpuforge.compile"


class _AtomicChannel(filesystem.Channel):
    """Kombu's own lets a reader take a message that is half written, and claims one by a move across disks."""

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        partial = Path(self.data_folder_out, f"{time.time_ns()}-{uuid.uuid4().hex}.{queue}.partial")
        try:
            partial.write_text(dumps(payload))
            partial.rename(partial.with_suffix(".msg"))
        finally:
            partial.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for message in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            try:
                text = message.read_bytes()
                message.unlink()  # Only one reader can succeed in this.
                return loads(text)
            except (FileNotFoundError, ValueError):
                continue  # Another reader has it, or a power cut left it empty.
        raise Empty


class AtomicTransport(filesystem.Transport):
    Channel = _AtomicChannel
    polling_interval = 0.02


TRANSPORT_ALIASES["atomic-filesystem"] = f"{__name__}:AtomicTransport"


def celery_app(settings: Settings) -> Celery:
    if settings.broker_url in (None, "filesystem://"):
        url, folder = "atomic-filesystem://localhost", str(settings.folder("queue"))
        options: dict[str, Any] = dict.fromkeys(("data_folder_in", "data_folder_out"), folder)
        options["control_folder"] = str(settings.folder("queue-control"))
    elif settings.broker_url.startswith(("redis://", "rediss://", "redis+socket://")):
        url, options = settings.broker_url, {"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0}
    else:
        raise SetupError("KPUFORGE_BROKER_URL must be redis://HOST:PORT/0, or unset for a queue in the data directory.")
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


def wake_a_worker(app: Celery) -> None:
    """Never fails: the job is safe in the database, where an idle worker finds it within a second anyway."""
    try:
        app.send_task(TASK, ignore_result=True)
    except Exception as error:
        log.warning("The broker took no message", extra={"reason": str(error)})


def ping(app: Celery) -> None:
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0).default_channel.queue_declare(app.conf.task_default_queue)
