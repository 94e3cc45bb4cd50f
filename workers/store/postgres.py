"""An engine for PostgreSQL on which no call outlasts its deadline, even if the server freezes."""

from __future__ import annotations

import time
from collections.abc import Generator
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine

from workers.outages import Away, Part

STATEMENT_SECONDS = 5
_POOL_SECONDS = 4
_CONNECT_SECONDS = 8
_IDLE_TRANSACTION_SECONDS = 30
"""After this the server frees the locks of a client that is frozen or cut off."""


class _Connection(psycopg.Connection[Any]):
    """A server's own `statement_timeout` is no use when it is the server that hangs."""

    def wait(self, gen: Any, *arguments: Any, **keywords: Any) -> Any:
        return super().wait(self._until_deadline(gen), *arguments, **keywords)

    def _until_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The driver resumes its steps ten times a second, whether or not the socket is ready."""
        deadline, ready = time.monotonic() + STATEMENT_SECONDS, None
        while True:
            try:
                wanted = steps.send(ready)
            except StopIteration as end:
                return end.value
            if not (ready := (yield wanted)) and time.monotonic() > deadline:
                self.close()  # The reply may still come, and would pass for the next statement's.
                raise psycopg.OperationalError(f"no answer within {STATEMENT_SECONDS} s")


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
