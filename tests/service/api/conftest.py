"""Every test here runs on both deployments. A module's `SETTINGS` are its server's."""

import pytest

from tests.api_users import Gate, User
from tests.backends import DEPLOYMENTS, deployed
from tests.servers import eventually


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def server(request, tmp_path_factory, gate):
    settings = getattr(request.module, "SETTINGS", {})
    # Meant for other programs.
    strays = {
        "POSTGRES_PASSWORD": "secret",
        "CELERY_BROKER_URL": "nonsense://",
        "CELERY_BROKER_READ_URL": "nonsense://",
    }
    with deployed(request.param, tmp_path_factory.mktemp(request.param), env=gate.env | strays, **settings) as started:
        yield started


@pytest.fixture(autouse=True)
def leave_no_job_unfinished(server):
    """Or the next test could meet it at the gate."""
    yield
    idle = [f'kpuforge_jobs{{status="{status}"}} 0.0' for status in ("queued", "running")]
    eventually(lambda: set(idle) <= set(server.http.get("/metrics").text.splitlines()), "the queue to empty")


@pytest.fixture
def ann(server):
    with User(server) as user:
        yield user


@pytest.fixture
def bob(server):
    with User(server) as user:
        yield user
