"""Workers come and go; jobs do not."""

import pytest

from tests.api_users import problem, small_model, wait_for_death
from tests.servers import eventually

SETTINGS = {"workers": 0, "lease_seconds": 600}


@pytest.fixture
def add_worker(server):
    started = []

    def add(**settings):
        started.append(server.add_worker(**settings))
        return started[-1]

    yield add
    for worker in started:
        worker.stop()


def test_a_job_outlives_the_api_and_each_way_of_losing_its_worker(server, ann, gate, add_worker):
    assert problem(server.http.get("/readyz"), 503) == "No answer from: worker."
    job = ann.submit(small_model())
    server.kill()
    server.start()
    with gate.closed():
        worker = add_worker(lease_seconds=3)
        child = gate.next_child()
        worker.kill()
        wait_for_death(child)

        worker = add_worker()
        child = gate.next_child()
        assert worker.stop() == 0
        wait_for_death(child)
        assert ann.read(job)["status"] == "queued"

        worker = add_worker(shutdown_seconds=600)
        gate.next_child()
        worker.process.terminate()
        worker.until_it_prints("Worker stopping")
        waiting = ann.submit(small_model())
    assert ann.finish(job)["attempts"] >= 3
    assert worker.process.wait() == 0
    assert ann.read(waiting)["status"] == "queued"
    ann.delete(waiting["links"]["self"])
    log = ann.get(job["links"]["log"]).text
    assert "went silent" in log and "shut down" in log and log.count("succeeded") == 1


def test_a_worker_that_cannot_reach_the_files_takes_no_job_and_readiness_says_so(server, ann, add_worker, tmp_path):
    job = ann.submit(small_model())
    add_worker(storage_url=tmp_path / "not mounted")
    unready = "No answer from: worker. Workers that cannot reach the storage, and take no jobs: 1."
    eventually(lambda: server.http.get("/readyz").json().get("detail") == unready)
    assert ann.read(job, wait=2)["attempts"] == 0
    add_worker()
    assert ann.finish(job)["attempts"] == 1
    assert "cannot reach the storage" in server.http.get("/readyz").json()["warnings"][0]


def test_a_job_past_its_time_fails_and_later_expires(ann, gate, add_worker):
    with gate.closed():
        add_worker(max_job_seconds=1)
        job = ann.compile(small_model(), status="failed")
    assert job["error"]["kind"] == "limit" and "KPUFORGE_MAX_JOB_SECONDS" in job["error"]["message"]
    add_worker(retention_days=1e-9)
    eventually(lambda: ann.get(job["links"]["self"]).status_code == 404)
