"""Opens SQLite or PostgreSQL, brings its schema up to date, and hides the few ways in which they differ."""

from __future__ import annotations

import json
import sqlite3
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Double, Engine, Table, create_engine, event, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from workers.errors import SetupError
from workers.settings import Settings

_MIGRATION_LOCK = 8230
_LEAST_SQLITE = 3, 35
"""The first that has RETURNING."""
_LOCKED_SECONDS = 6


class Now(FunctionElement[float]):
    """The database's clock: leases must not depend on machines agreeing about the time."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


def upsert(db: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_update`."""
    return postgresql.insert(table) if db.dialect.name == "postgresql" else sqlite.insert(table)


def open_database(settings: Settings) -> Engine:
    """Raises SetupError if it does not answer."""
    default = URL.create("sqlite", database=str(settings.folder("database") / "kpuforge.sqlite"))
    try:
        url = make_url(settings.database_url or default)
        # A migration takes as long as the database is large.
        engine, patient = (_ENGINES[url.get_backend_name()](url, has_deadlines) for has_deadlines in (True, False))
    except (ArgumentError, ValueError, KeyError):
        raise SetupError(
            "KPUFORGE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH."
        ) from None
    except ImportError:
        raise SetupError('PostgreSQL needs its driver: in the checkout, pip install ".[server]".') from None
    import fcntl  # here, since the cost server imports this module on Windows too

    try:
        with (settings.folder("database") / "migration.lock").open("w") as lock:
            # SQLite cannot wait for another process's switch to WAL.
            fcntl.flock(lock, fcntl.LOCK_EX)
            _migrate(patient)
    except DBAPIError as error:
        raise SetupError(f"Cannot open the database {url}: {error.orig}") from None
    except CommandError as error:
        raise SetupError(f"The database {url} belongs to a newer kpuforge; upgrade this one. {error}") from None
    finally:
        patient.dispose()
    return engine


def _read_json(stored: str | bytes) -> Any:
    """Never fails, and gives only what can be sent on: JSON may spell half a surrogate pair, and UTF-8 cannot."""
    try:
        return json.loads(json.dumps(json.loads(stored), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return "unreadable"


def _sqlite(url: URL, has_deadlines: bool) -> Engine:
    if sqlite3.sqlite_version_info < _LEAST_SQLITE:
        raise SetupError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the server needs "
            f"{'.'.join(map(str, _LEAST_SQLITE))} or later. Use a Python from uv or conda-forge, which bring their "
            "own, or set KPUFORGE_DATABASE_URL to a PostgreSQL database."
        )
    waiting = {"timeout": _LOCKED_SECONDS if has_deadlines else 60}
    engine = create_engine(url, connect_args=waiting, pool_size=10, max_overflow=-1, json_deserializer=_read_json)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")

    return engine


def _postgresql(url: URL, has_deadlines: bool) -> Engine:
    from workers.store.postgres import engine_with_deadlines

    url = url.set(drivername="postgresql+psycopg")
    if has_deadlines:
        return engine_with_deadlines(url, json_deserializer=_read_json)
    return create_engine(url, connect_args={"connect_timeout": 10})


_ENGINES = {"sqlite": _sqlite, "postgresql": _postgresql, "postgres": _postgresql}


def _migrate(engine: Engine) -> None:
    with engine.begin() as db:
        # One transaction, one process at a time: a crash or a second starter never meets half a schema.
        is_sqlite = db.dialect.name == "sqlite"
        db.execute(text("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
