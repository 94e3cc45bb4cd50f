"""Finding a job among many, and what its row says."""

import hashlib
import json

import pytest
from sqlalchemy import text

from tests.api_users import User, problem, sample, small_model
from tests.servers import eventually

DATA = [("a.npy", sample(1)), ("b.npy", sample(2))]


def listed(user, field="id", **query):
    return [job[field] for job in user.get("/v1/jobs", params=query).raise_for_status().json()["items"]]


def test_a_search_finds_part_of_a_name_in_any_case_and_takes_no_wildcards(ann, bob):
    model = small_model()
    names = ["YOLO11n.onnx", "МОДЕЛЬ.onnx", "cafe\u0301.onnx", "50%_a.onnx"]
    ids = [ann.compile(model, name=name)["id"] for name in names]
    for words, found in {"olo11N ": [0], "модель": [1], "CAFÉ": [2], "%": [3], "_": [3], "\\": [], "'": []}.items():
        assert listed(ann, q=words) == [ids[i] for i in found], words
    assert listed(ann, q=ids[1][:8]) == [ids[1]] and listed(bob, q="yolo") == []
    first = ann.get("/v1/jobs?q=O&status=succeeded&status=failed&limit=3").json()
    assert [job["id"] for job in ann.get(first["next"]).json()["items"]] == ids[:1]
    assert '"q"' in problem(ann.get("/v1/jobs?q=%00"), 422)
    assert '"verdict"' in problem(ann.get("/v1/jobs?verdict=fine"), 422)


def test_rows_show_the_report_and_filters_combine(server, ann, bob):
    model = small_model()
    good, failed, cached = ann.compile(model, DATA), ann.compile(b"", status="failed"), ann.submit(model, DATA)
    report = json.loads(ann.download(good, "report"))
    headline = report["verdict"]["level"], report["estimate"]["latency_ms"]
    assert [(x["verdict"], x["latency_ms"]) for x in (good, failed, cached)] == [headline, (None, None), headline]
    assert listed(ann, verdict=good["verdict"]) == listed(ann, model_id=good["model_id"]) == [cached["id"], good["id"]]
    assert listed(ann, status=["failed", "cancelled"]) == [failed["id"]]
    assert listed(ann, status="failed", verdict=good["verdict"]) == []
    assert len(listed(ann, created_after="2020-01-01", created_before="2999-01-01T00:00+02:00")) == 3
    assert listed(ann, created_before="2020-01-01") == listed(ann, created_after="2999-01-01") == []
    assert listed(bob, owner=ann.name) == []
    with User(server, admin=True) as admin:
        assert listed(admin, "owner", owner=ann.name) == [ann.name] * 3


def test_a_job_compiled_again_links_to_its_original_and_shows_what_differs(ann, bob):
    model = small_model()
    first = ann.compile(model, DATA)
    again = ann.compile(model_id=first["model_id"], calibration_from=first["id"], options={"quant_type": "int8"})
    fewer = ann.compile(model, DATA[:1], original=first["id"])
    assert ann.get(again["links"]["original"]).json() == first
    assert listed(ann, original=first["id"]) == [fewer["id"], again["id"]]
    assert again["digests"] == first["digests"] != fewer["digests"]
    assert fewer["digests"] == {
        "model": hashlib.sha256(model).hexdigest(),
        "calibration": hashlib.sha256(DATA[0][1]).hexdigest(),
    }
    problem(bob.offer(model, original=first["id"]), 404)
    ann.delete(first["links"]["self"])
    assert ann.read(again)["original"] is ann.read(again)["links"]["original"] is None


def test_places_in_the_queue_are_the_order_in_which_jobs_start(server, ann, bob, gate):
    with gate.closed():
        running = ann.submit(small_model())
        gate.next_child()
        waiting = [(user, user.submit(small_model())) for user in (ann, ann, ann, bob, bob)]
        places = [user.read(job)["queue_place"] for user, job in waiting]
        assert listed(ann, "queue_place") == [5, 4, 2, None] and waiting[0][1]["queue_place"] == 1
    starts = [user.finish(job)["started_at"] for user, job in waiting]
    assert [sorted(starts).index(start) + 1 for start in starts] == places
    assert ann.read(running)["queue_place"] is None


def test_a_cancelled_job_keeps_its_options_and_log(ann, gate):
    with gate.closed("talk"):
        job = ann.submit(small_model(), options={"quant_type": "int8"})
        gate.next_child()
        assert ann.post(job["links"]["cancel"]).json()["options"]["quant_type"] == "int8"
        eventually(lambda: "at the gate" in ann.get(job["links"]["log"]).text)
    assert f"Cancelled by {ann.name}" in ann.get(job["links"]["log"]).text


@pytest.mark.parametrize(
    "damage",
    ["""options = '{"output_names": ["\\udce9"]}'""", "options = '[]', progress = 7", "error = '3', verdict = 'x'"],
)
def test_a_damaged_row_breaks_no_list(server, ann, damage):
    damaged, sound = ann.compile(small_model()), ann.compile(small_model())
    with server.database() as db:
        db.execute(text(f"UPDATE jobs SET {damage} WHERE id = :id"), {"id": damaged["id"]})
    assert listed(ann) == [sound["id"], ann.read(damaged)["id"]]
    assert ann.delete(damaged["links"]["self"]).status_code == 204
