"""Asks the warm parent for a child, and holds that child to its limits of time and memory."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle

import psutil
from pydantic import ValidationError

from workers.child.protocol import MAX_MESSAGE_BYTES, Message, Request, out_of_memory
from workers.limits import MB, named
from workers.outcome import JobError

_LOOK_SECONDS = 0.1
_START_SECONDS = 300
_INHERITED = re.compile(r"PATH|HOME|TZ|LANG|LC_\w+|PYTHON\w+|(DY)?LD_LIBRARY_PATH|DOTNET_ROOT|SSL_CERT_(FILE|DIR)")
"""All that a child gets of the server's environment. Any other variable may be a credential."""


class Supervisor:
    def __init__(self, module: str = "workers.child.warm_parent") -> None:
        """`module` is the warm parent's, as `kpuforge._child` takes it."""
        self._module = module
        self._lock = threading.Lock()
        self._parent: tuple[subprocess.Popen[bytes], Connection] | None = None

    def warm_up(self) -> tuple[subprocess.Popen[bytes], Connection]:
        """Starts the warm parent, unless it is alive.

        It is not multiprocessing's fork server, which would inherit the whole environment.
        """
        with self._lock:
            if self._parent is None or self._parent[0].poll() is not None:
                inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
                ours, theirs = Pipe()
                with theirs:
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-u", "-m", "kpuforge._child", self._module],
                        stdin=theirs.fileno(),
                        env=inherited | {"OPENBLAS_NUM_THREADS": "1"},  # It forks, so it must have no threads.
                        start_new_session=True,  # Ctrl-C is for the worker to act on.
                    )
                self._parent = process, ours
            return self._parent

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
        with ExitStack() as on_leaving, closing(self._talk(request)) as messages:
            for message in messages:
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

    def _talk(self, request: Request) -> Generator[Message, None, None]:
        """It ends early if the other side dies."""
        channel, theirs = Pipe()
        with channel, theirs, suppress(EOFError, ConnectionError):
            parent, control = self.warm_up()
            send_handle(control, theirs.fileno(), parent.pid)
            # Our copy stays open until the parent says that it has its own: macOS may drop one that is in flight.
            while not channel.poll(_LOOK_SECONDS):
                if parent.poll() is not None:
                    return
                yield Message()
            theirs.close()
            channel.send_bytes(request.model_dump_json().encode())
            with suppress(OSError, ValidationError):  # A child that is killed may leave half a message.
                while True:
                    has_news = channel.poll(_LOOK_SECONDS)
                    yield Message.model_validate_json(channel.recv_bytes(MAX_MESSAGE_BYTES) if has_news else "{}")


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
