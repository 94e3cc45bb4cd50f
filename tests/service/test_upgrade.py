"""The first release, run from the repository's history: what it stored opens here, and its client works here."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.api_users import User, sample, small_model
from tests.backends import Postgres, shared
from tests.evaluation.sets import write
from tests.servers import PATIENCE, environment, running_server

RELEASE = "92a8514"
DATA = [("a.npy", sample(1)), ("b.npy", sample(2))]
OLD_CLIENT = """
import sys
from service.client import Client, JobFailed, NotFound

client = Client(sys.argv[1])
assert not hasattr(client, "answers") and client.capabilities().limits.max_files
model, shown = client.upload_model("small.onnx"), []
job = client.wait(client.submit(model, {"quant_type": "int8"}, "photos"), lambda *step: shown.append(step))
assert client.download(job).startswith(b"LDMK") and client.report(job)["layers"] and client.dumps(job) and shown
assert client.download(job, "bundle.zip").startswith(b"PK") and job in list(client.jobs("succeeded"))
client.delete(job)
try:
    client.wait(client.submit("small.onnx", {"output_names": ["nothing"]}))
except JobFailed as failure:
    print(failure.job.error.kind)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """An environment in which Python finds its packages in place of ours."""
    command = ["git", "archive", RELEASE, "compiler", "workers", "service"]
    archived = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archived.returncode:
        pytest.skip(f"This checkout lacks commit {RELEASE}.")
    folder = tmp_path_factory.mktemp("release")
    tarfile.open(fileobj=io.BytesIO(archived.stdout)).extractall(folder)  # noqa: SIM115
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_what_the_first_release_stored_opens_whole_and_its_client_works(release, database, tmp_path):
    settings = {"database_url": shared(Postgres).new_url()} if database == "postgresql" else {}
    env = environment(data_dir=tmp_path / "data", **settings) | release

    def run_old(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], env=env, cwd=tmp_path, capture_output=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def everything(user):
        paths = [job["links"][link] for link in ("kmodel", "report", "quant_scheme", "dumps", "log")]
        paths += [dump["url"] for dump in user.get(job["links"]["dumps"]).json()["items"]]
        return {path: user.get(path).raise_for_status().content for path in [*paths, failed["links"]["log"]]}

    env["KPUFORGE_TOKEN"] = token = run_old("-m", "service.cli", "token", "create", "ann")
    model, key = small_model(), {"Idempotency-Key": "before"}
    with running_server(tmp_path, env=release, **settings) as old, User(old, token=token) as ann:
        job, failed = ann.compile(model, DATA, name="Old.onnx", headers=key), ann.compile(b"", status="failed")
        stored, alone = everything(ann), ann.post("/v1/models", files={"model": ("m.onnx", small_model())}).json()
        assert "digests" not in job
        old.workers = 0
        old.stop(), old.start()
        queued = ann.submit(small_model(), DATA)
        assert ann.offer(model, options={"output_names": ["\udce9"]}).status_code == 500
        assert ann.get("/v1/jobs").status_code == 500

    with running_server(tmp_path, **settings) as new, User(new, token=token) as ann:
        assert everything(ann) == stored and len(ann.get("/v1/jobs").json()["items"]) == 4
        [found] = ann.get("/v1/jobs?q=old").json()["items"]
        assert all(found[name] == value for name, value in job.items() if name != "links")
        assert ann.get(f"/v1/models/{alone['id']}").json()["op_counts"] == alone["op_counts"]
        bundle = zipfile.ZipFile(io.BytesIO(ann.download(job, "bundle")))
        assert bundle.read("model.kmodel") == stored[job["links"]["kmodel"]]
        assert json.loads(bundle.read("sample.json"))["outputs"]
        assert ann.submit(model, DATA, name="Old.onnx", headers=key)["id"] == job["id"]
        ann.finish(queued)
        again = ann.compile(model_id=job["model_id"], calibration_from=job["id"])
        assert again["digests"] == found["digests"]

        (tmp_path / "small.onnx").write_bytes(model)
        write(tmp_path, {"photos/red.png": (200, 9, 9), "photos/blue.png": (9, 9, 200)})
        photo = {"photo": (tmp_path / "photos/red.png").read_bytes()}
        assert ann.post(found["links"]["answers"], files=photo).json()["photo"].startswith("data:image")
        assert run_old("-c", OLD_CLIENT, new.url) == "input"
