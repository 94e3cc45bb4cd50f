"""`kpuforge serve`: the API and the web page, with a worker in the same process unless there are to be none."""

from __future__ import annotations

import ctypes
import socket
import sys
from pathlib import Path

import uvicorn

from service.api.accounts.access import is_loopback
from service.api.accounts.tokens import token_required
from service.api.app import create_app
from service.api.context import Context
from workers.errors import SetupError
from workers.limits import MB
from workers.logs import configure_logging
from workers.runner import Worker, on_stop_signal
from workers.settings import load_settings
from workers.store.cache import compiler_build

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


class _HttpServer(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        grace = max(1, round(context.settings.shutdown_seconds))
        config = uvicorn.Config(
            create_app(context),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,  # Longer than a proxy's or a client's, so that they are the ones to hang up.
            timeout_graceful_shutdown=grace,
        )
        super().__init__(config)
        self._watcher = context.watcher

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._watcher.close()
        await super().shutdown(sockets)


def serve(host: str = "127.0.0.1", port: int = 8230, data_dir: Path | None = None, workers: int | None = None) -> None:
    """Serves until SIGINT or SIGTERM. What is None comes from the environment. Raises SetupError.

    `workers` is how many compiles run at once. Port 0 takes any that is free; the address goes to stderr.
    """
    settings = load_settings(data_dir=data_dir, concurrency=workers)
    configure_logging(settings)
    _return_freed_memory()
    context = Context(settings)
    with context.engine.connect() as db:
        if not is_loopback(host) and not token_required(db):
            raise SetupError(
                f"Anyone who can reach {host} could use this server, as it has no token yet. "
                "Make one with `kpuforge token create NAME --admin`, or listen on 127.0.0.1."
            )
    listener = _listen(host, port)
    compiler_build()  # Read now: an upgrade may replace the source under a running server.
    worker = Worker(settings, context.engine, context.store, context.supervisor) if settings.concurrency else None
    if worker:
        worker.start()
    context.webhooks.start()
    server = _HttpServer(context)
    # Uvicorn raises the signal again once it has stopped, which must not cut the worker's shutdown short.
    on_stop_signal(lambda: setattr(server, "should_exit", True))
    address = f"[{host}]" if ":" in host else host
    print(f"kpuforge is serving on http://{address}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    try:
        server.run([listener])
    finally:
        if worker:
            worker.stop()
        context.supervisor.close()


def _return_freed_memory() -> None:
    """Left to itself, glibc keeps the buffers of past transfers, in a pool of its own for each of many threads."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, MB // 16)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
