"""Asks the warm parent for a child, and holds that child to its limits of time and memory."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress

import psutil
from pydantic import ValidationError

from workers.child.protocol import Message, Request, out_of_memory
from workers.limits import MB, named
from workers.outcome import JobError

_LOOK_SECONDS = 0.1
_START_SECONDS = 300
# A child has no use for the server's credentials.
_SECRET_PREFIXES = ("KPUFORGE_", "AWS_", "FSSPEC_", "PG", "CELERY_")


class Supervisor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def warm_up(self) -> socket.socket:
        """Starts the warm parent, unless it is alive."""
        with self._lock:
            if self._parent is None or self._parent[0].poll() is not None:
                harmless = {key: value for key, value in os.environ.items() if not key.startswith(_SECRET_PREFIXES)}
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-u", "-m", "kpuforge._child", "workers.child.warm_parent"],
                        stdin=theirs.fileno(),
                        env=harmless | {"OPENBLAS_NUM_THREADS": "1"},  # It forks, so it must have no threads.
                        start_new_session=True,  # Ctrl-C is for the worker to act on.
                    )
                self._parent = process, ours
            return self._parent[1]

    def close(self) -> None:
        with self._lock:
            if self._parent:
                process, control = self._parent
                control.close()
                process.kill()
                process.wait()

    def run(self, request: Request) -> Generator[Message, None, None]:
        """Messages as they come, with empty ones in between. The last has an answer or an error.

        Closing the iterator kills the child.
        """
        limit = "max_job_seconds" if request.task in ("compile", "answer") else "max_inspect_seconds"
        seconds = getattr(request.limits, limit)
        deadline = time.monotonic() + _START_SECONDS
        child, memory_due = None, 0.0
        channel, theirs = socket.socketpair()
        with ExitStack() as on_leaving, channel:
            with suppress(ConnectionError):  # The parent has just died, which shows below as a crash.
                with theirs:
                    socket.send_fds(self.warm_up(), [b"."], [theirs.fileno()])
                channel.sendall(request.model_dump_json().encode() + b"\n")
            for message in _receive(channel):
                now = time.monotonic()
                if message.pid:
                    deadline = now + seconds
                    with suppress(psutil.Error):
                        child = psutil.Process(message.pid)
                        on_leaving.callback(_kill, child)  # Its keeper does this, unless it was killed itself.
                elif message.exit_code is not None:
                    yield _crash(_describe_exit(message.exit_code))
                    return
                yield message
                if message.error or message.answer is not None:
                    return
                if now > deadline:
                    text = f"It took more than the {seconds:g} s that this server allows {named(limit)}. "
                    yield Message(error=JobError(kind="limit", message=text + "Use a smaller model or fewer samples."))
                    return
                if child and now >= memory_due:
                    memory_due = now + _LOOK_SECONDS
                    if _resident_bytes(child) > request.limits.max_job_memory_mb * MB:
                        yield Message(error=out_of_memory(request.limits))
                        return
        yield _crash("lost its parent")

    def ask(self, request: Request) -> Message:
        """Only the last message."""
        *_, last = self.run(request)
        return last


def _receive(channel: socket.socket) -> Iterator[Message]:
    channel.settimeout(_LOOK_SECONDS)
    pending = b""
    while True:
        try:
            chunk = channel.recv(MB)
        except TimeoutError:
            yield Message()
            continue
        except ConnectionError:
            return
        if not chunk:
            return
        *lines, pending = (pending + chunk).split(b"\n")
        for line in filter(None, lines):
            with suppress(ValidationError):  # A child that is killed may leave half a line.
                yield Message.model_validate_json(line)


def _kill(child: psutil.Process) -> None:
    with suppress(psutil.Error):
        child.kill()


def _resident_bytes(child: psutil.Process) -> int:
    """With the runtimes that it starts to check its kmodel."""
    try:
        return sum(process.memory_info().rss for process in (child, *child.children(recursive=True)))
    except psutil.Error:
        return 0


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", as happens when the machine runs out of memory" if code == -signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _crash(how: str) -> Message:
    return Message(error=JobError(kind="crash", message=f"The compiler's process {how}."))
