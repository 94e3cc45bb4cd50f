"""A backup was restored, and the storage lacks files that the database names."""

import hashlib

import pytest

from tests.api_users import problem, sample, small_model
from tests.user_files import kpuforge
from workers.settings import load_settings
from workers.store.storage import open_storage

DATA = [("a.npy", sample(1))]


@pytest.fixture
def storage(server):
    with server.settings_in_force():
        yield open_storage(load_settings())


def digest(content):
    return hashlib.sha256(content).hexdigest()


def test_a_job_whose_result_is_lost_says_so_and_is_compiled_anew(ann, storage):
    model = small_model()
    first = ann.compile(model, DATA)
    storage.remove(digest(kmodel := ann.download(first, "kmodel")))
    for link in ("kmodel", "bundle"):
        assert "compile it anew" in problem(ann.get(first["links"][link]), 410)
    again = ann.compile(model, DATA)
    assert not again["cached"] and ann.download(again, "kmodel") == ann.download(first, "kmodel") == kmodel
    assert ann.submit(model, DATA)["cached"]


def test_a_job_whose_model_is_lost_fails_at_once_until_it_is_uploaded_again(ann, storage):
    model = small_model()
    first = ann.compile(model)
    storage.remove(digest(model))
    failed = ann.compile(model_id=first["model_id"], calibration=DATA, status="failed")
    assert (failed["error"]["kind"], failed["attempts"]) == ("storage", 1)
    ann.compile(model, DATA)


def test_storage_check_lists_what_is_lost_and_clears_only_what_is_of_no_use(server, ann, storage, tmp_path):
    def check(*flags, status):
        settings = {name[9:].lower(): value for name, value in server.env.items() if name.startswith("KPUFORGE_")}
        lines = kpuforge("storage", "check", *flags, status=status, **settings).stdout.splitlines()
        return {tuple(line.split("\t")) for line in lines}

    own_data = sample(77)
    ruined, lacks_data = ann.compile(small_model(), DATA), ann.compile(small_model(), [("a.npy", own_data)])
    lacks_dump = ann.compile(small_model(relus=5))  # Or it would share its dumps with the others.
    unused = ann.post("/v1/models", files={"model": ("unused.onnx", small_model())}).json()
    dumps = ann.get(lacks_dump["links"]["dumps"]).json()["items"]
    for lost in (dumps[0]["sha256"], digest(own_data), unused["sha256"]):
        storage.remove(lost)
    (tmp_path / "rotten").write_bytes(bytes(len(kmodel := ann.download(ruined, "kmodel"))))
    storage.write(digest(kmodel), tmp_path / "rotten")

    kept = {(lacks_data["id"], ann.name, "calibration", "a.npy")}
    missing = {(lacks_dump["id"], ann.name, "dump", x["name"]) for x in dumps if x["sha256"] == dumps[0]["sha256"]}
    missing |= {("-", ann.name, "model", "unused.onnx")} | kept
    assert check(status=1) == missing
    assert check("--clear", "--read-all", status=0) == missing | {(ruined["id"], ann.name, "result", "model.kmodel")}
    assert check(status=0) == kept
    assert [job["id"] for job in ann.get("/v1/jobs").json()["items"]] == [lacks_dump["id"], lacks_data["id"]]
    assert ann.download(lacks_dump, "dumps_zip") and ann.download(lacks_data, "bundle")
    problem(ann.get(f"/v1/models/{unused['id']}"), 404)
