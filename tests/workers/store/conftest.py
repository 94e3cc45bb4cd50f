import pytest

from tests.backends import S3, Postgres, shared
from workers.settings import Settings
from workers.store.database import open_database


@pytest.fixture(params=["sqlite and a folder", "postgresql and s3"])
def settings(request, tmp_path, monkeypatch):
    if request.param.startswith("sqlite"):
        return Settings(data_dir=tmp_path)
    for name, value in shared(S3).env.items():
        monkeypatch.setenv(name, value)
    return Settings(data_dir=tmp_path, database_url=shared(Postgres).new_url(), storage_url=shared(S3).new_url())


@pytest.fixture
def engine(settings):
    opened = open_database(settings)
    yield opened
    opened.dispose()
