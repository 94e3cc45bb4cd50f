"""Deadlines for the parts that a server depends on: its database, broker and storage.

A frozen part neither answers nor fails, and no timeout can interrupt a read from a dead network disk. So a call runs in
a thread that its caller can walk away from. A call that is slow may only be large: what decides is whether the part
still answers a ping. Once it does not, further calls fail at once, and so never pile up behind it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_Result = TypeVar("_Result")

PING_SECONDS = 4
_PING_AGAIN_SECONDS = 0.5
"""For a part whose last ping failed."""
_SLOW_SECONDS = 2


class Away(Exception):
    """An outage, which is the fault of no job and no request."""

    def __init__(self, part: str, reason: str) -> None:
        super().__init__(f"The {part} does not answer: {reason}")
        self.part = part


def in_thread(work: Callable[[], _Result]) -> Future[_Result]:
    """Unlike an executor's, the thread does not keep the process from ending."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Part:
    def __init__(self, name: str, ping: Callable[[], object]) -> None:
        self._name, self._ping = name, ping
        self._lock = threading.Lock()
        self._asked: Future[object] | None = None
        self._due = 0.0
        self.in_doubt = False
        """While this is set, a ping goes before each call."""

    def check(self) -> None:
        """Raises Away unless it answers a ping. Callers share the one that is under way."""
        with self._lock:
            if self._asked is None or self._asked.done():
                seconds = _PING_AGAIN_SECONDS if self._asked and self._asked.exception() else PING_SECONDS
                self._asked, self._due = in_thread(self._ping), time.monotonic() + seconds
            asked, due = self._asked, self._due
        try:
            asked.result(max(due - time.monotonic(), 0))
        except Exception as error:
            self.in_doubt = True
            raise Away(self._name, str(error) or "it is silent") from None
        self.in_doubt = False

    def call(self, work: Callable[[], _Result], seconds: float) -> _Result:
        """Raises Away, or what the work raises, or TimeoutError if it takes so long though the part answers."""
        if self.in_doubt:
            self.check()
        running, deadline = in_thread(work), time.monotonic() + seconds
        while not wait([running], _SLOW_SECONDS).done:
            self.check()
            if time.monotonic() > deadline and not running.done():
                raise TimeoutError(f"A call to the {self._name} took over {seconds:.0f} s.")
        try:
            return running.result()
        finally:
            del running  # Its exception's traceback leads back here, and the cycle would keep the work's buffers.
