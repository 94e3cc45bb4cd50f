"""An engine for PostgreSQL on which no call outlasts its deadline, even if the server freezes."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine

from workers.outages import Away, Part

STATEMENT_SECONDS = 5
_LOOK_SECONDS = 0.25
_POOL_SECONDS = 4
_CONNECT_SECONDS = 8
_IDLE_TRANSACTION_SECONDS = 30
"""After this the server frees the locks of a client that is frozen or cut off."""


class _Connection(psycopg.Connection[Any]):
    """A server's own `statement_timeout` is no use when it is the server that hangs."""

    def wait(self, *arguments: Any, **keywords: Any) -> Any:
        """The driver waits here for every reply."""
        with _watchdog().timing(self.fileno()):
            return super().wait(*arguments, **keywords)


class _Watchdog:
    """Shuts down a socket whose reply is late. To the driver, that is a lost connection like any other."""

    def __init__(self) -> None:
        self._deadlines: dict[socket.socket, float] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def timing(self, descriptor: int) -> Iterator[None]:
        # A copy, since the driver may close its own at any time, and another connection then get that number.
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            self._deadlines[copy] = time.monotonic() + STATEMENT_SECONDS
            try:
                yield
            finally:
                with self._lock:
                    del self._deadlines[copy]

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                for waiting, deadline in self._deadlines.copy().items():
                    if time.monotonic() > deadline:
                        with suppress(OSError):
                            waiting.shutdown(socket.SHUT_RDWR)


_watchdog = cache(_Watchdog)


def engine_with_deadlines(url: URL, **settings: Any) -> Engine:
    def connect() -> _Connection:
        connection = _Connection.connect(**address)
        connection.execute(
            f"SET statement_timeout = '{STATEMENT_SECONDS}s'; "
            f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_SECONDS}s'"
        )
        connection.commit()
        return connection

    def connect_unless_away() -> _Connection:
        try:
            return database.call(connect, _CONNECT_SECONDS)
        except (Away, TimeoutError) as error:
            raise psycopg.OperationalError(str(error)) from None

    database = Part("database", lambda: connect().close())
    pool = {"pool_size": 10, "max_overflow": 10, "pool_timeout": _POOL_SECONDS, "pool_pre_ping": True}
    engine = create_engine(url, creator=connect_unless_away, **pool, **settings)
    address = engine.dialect.create_connect_args(url)[1]
    address.setdefault("connect_timeout", _CONNECT_SECONDS)
    return engine
