import sqlite3
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, insert, select, text
from sqlalchemy.exc import OperationalError

from service.api.jobs.views import view
from tests.backends import Postgres, shared
from workers.errors import SetupError
from workers.settings import Settings
from workers.store import database, postgres
from workers.store.database import open_database
from workers.store.tables import jobs, metadata


def test_the_migrations_make_exactly_the_tables_that_the_code_uses(engine):
    with engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_database_from_a_newer_version_is_left_alone(settings, engine):
    with engine.begin() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer kpuforge"):
        open_database(settings)


@pytest.mark.parametrize("url", ["nonsense", "mysql://ann:secret@127.0.0.1/x", "postgresql://ann:secret@/x?host={}"])
def test_a_wrong_database_url_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(SetupError) as refusal:
        open_database(Settings(data_dir=tmp_path, database_url=url.format(tmp_path)))
    assert "secret" not in str(refusal.value)


def test_too_old_an_sqlite_is_refused_by_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(SetupError, match=r"SQLite 3\.34\.1.*3\.35 or later"):
        open_database(Settings(data_dir=tmp_path))


def test_the_first_releases_schema_keeps_every_row_through_the_migrations(settings):
    url = settings.database_url or f"sqlite:///{settings.folder('database')}/kpuforge.sqlite"
    old, first = create_engine(url.replace("postgresql:", "postgresql+psycopg:")), MetaData()
    with old.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        command.upgrade(config, "0001")
        first.reflect(db)
        stated = {"status": "succeeded", "model_name": "Café.onnx", "options": {"output_names": ["\udce9"]}}
        for table in first.sorted_tables[1:]:  # After Alembic's own. Equal texts make every reference hold.
            plain = {x.name: {str: "1", bool: True}.get(x.type.python_type, 1) for x in table.c if not x.nullable}
            db.execute(insert(table), plain | (stated if table.name == "jobs" else {}))
        before = {table: db.execute(select(table)).all() for table in first.sorted_tables[1:]}
    engine = open_database(settings)
    with old.connect() as db:
        assert all(rows and db.execute(select(table)).all() == rows for table, rows in before.items())
    with engine.connect() as db:
        job = db.execute(select(jobs)).one()
    assert (job.search_name, job.digests, job.task) == ("café.onnx", {"model": "1"}, "compile")
    assert '"output_names":["?"]' in view(job._asdict()).model_dump_json()
    old.dispose(), engine.dispose()


def test_a_statement_to_a_frozen_postgresql_fails_and_its_late_reply_goes_to_no_other(tmp_path, monkeypatch):
    engine = open_database(Settings(data_dir=tmp_path, database_url=shared(Postgres).new_url()))
    with engine.connect() as db, shared(Postgres).frozen(), monkeypatch.context() as patch:
        patch.setattr(postgres, "STATEMENT_SECONDS", 0.3)
        with pytest.raises(OperationalError):
            db.scalar(text("SELECT 1"))
    with engine.connect() as db:
        assert db.scalar(text("SELECT 2")) == 2
    engine.dispose()
