import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from workers.errors import SetupError
from workers.settings import Settings
from workers.store.database import open_database
from workers.store.tables import metadata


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
