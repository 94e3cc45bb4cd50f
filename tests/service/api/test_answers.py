"""An evaluation set sent with a job, and one more photo sent after it."""

import io
import json

import httpx
import pytest
from PIL import Image
from sqlalchemy import func, select

from service.client import Client, Refused
from tests.api_users import form, problem, small_model
from tests.evaluation.sets import CENTRED, LABEL, NAMES, answering, brightest_channel, table, ultralytics
from tests.servers import eventually
from workers.store.tables import jobs

OPTIONS = {"target": "cpu", "input_range": [0, 1]}
COLOURS = {"blue": (9, 9, 200), "green": (9, 200, 9), "red": (200, 9, 9)}


def photo(colour):
    Image.new("RGB", (160, 80), COLOURS[colour]).save(file := io.BytesIO(), "png")
    return file.getvalue()


def ask(user, job, name, content, **request):
    return user.post(job["links"]["answers"], files={"photo": (name, content)}, **request)


def questions(server):
    with server.database() as db:
        return db.scalar(select(func.count()).where(jobs.c.task == "answer"))


def test_files_that_keep_their_folders_are_scored_and_can_be_borrowed(ann):
    model = brightest_channel(names="{0: 'red', 1: 'green', 2: 'blue'}")
    shown = {"red/1.png": "red", "green/1.png": "green", "blue/1.png": "blue", "blue/2.png": "red"}
    scored = [("evaluation", (f"set/{name}", photo(colour))) for name, colour in shown.items()]
    first = ann.finish(ann.post("/v1/jobs", files=form(model, options=OPTIONS) + scored).json())
    again = ann.compile(model, options=OPTIONS | {"dump_ir": False}, evaluation_from=first["id"])
    for job in first, again:
        evaluation = json.loads(ann.download(job, "report"))["evaluation"]
        assert {metric["name"]: metric["kmodel"] for metric in evaluation["metrics"]}["top1"] == 0.75
        assert job["evaluation_files"] == evaluation["samples"] == 4
    assert again["original"] == first["id"] and again["digests"]["evaluation"] == first["digests"]["evaluation"]
    assert not ann.compile(model, options=OPTIONS)["cached"]


def test_the_clients_photo_gets_the_answers_that_the_report_has_for_it(server, ann, tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(answering(table([*CENTRED, 0.1, 0.9]).transpose(0, 2, 1)))
    data = ultralytics(tmp_path / "set", f"1 {LABEL}")
    with Client(server.url, ann.token) as client:
        job = client.wait(client.submit(model, OPTIONS, evaluation=data / "data.yaml"))
        [reported] = client.report(job)["evaluation"]["worst"]
        answers = client.answers(job, data / "images/val/a.jpg")
        with pytest.raises(Refused, match=r'The photo "data.yaml"'):
            client.answers(job, data / "data.yaml")
    assert answers.model_dump(mode="json") == reported | {"labels": None}
    [dog] = answers.kmodel.found  # Only the data set names the classes.
    assert dog.name == "dog" and dog.box == pytest.approx([0.1875, 0.375, 0.4375, 0.625], abs=1e-3)


def test_a_quantised_kmodel_answers_for_itself_and_nothing_is_kept(server, ann):
    data = [(f"{colour}.png", photo(colour)) for colour in COLOURS]
    job = ann.compile(brightest_channel(), data, {"input_range": [0, 1]}, name="colours.onnx")
    before = ann.get("/v1/me").json()
    for number, colour in enumerate(["red", "green"]):
        answers = ask(ann, job, "blob", photo(colour)).raise_for_status().json()
        theirs, ours = (answers[side]["found"] for side in ("float", "kmodel"))
        assert theirs[0]["class_number"] == ours[0]["class_number"] == number and theirs != ours
    assert "a.heic" in problem(ask(ann, job, "a.heic", b"?"), 422)
    assert "not a photo" in problem(ask(ann, job, "a.zip", b"?"), 422)
    assert ann.get("/v1/me").json() == before and ann.get("/v1/jobs").json()["items"] == [job]
    assert not questions(server)
    assert 'filename="colours-report.json"' in ann.get(job["links"]["report"]).headers["content-disposition"]


def test_a_question_is_dropped_when_its_client_hangs_up(server, ann, gate):
    job = ann.compile(answering(table([*CENTRED, 0.1, 0.9]).transpose(0, 2, 1), names=NAMES), options=OPTIONS)
    with gate.closed():
        running = ann.submit(small_model())
        gate.next_child()
        problem(ann.post(f"{running['links']['self']}/answers", files={"photo": photo("red")}), 409)
        with pytest.raises(httpx.ReadTimeout):
            ask(ann, job, "a.png", photo("red"), timeout=1)
        eventually(lambda: not questions(server), seconds=8)
