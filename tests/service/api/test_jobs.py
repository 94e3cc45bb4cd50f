import csv
import hashlib
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import onnx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from compiler import compile_model
from tests.api_users import SHAPE, User, is_woken_by_broker, log_records, problem, sample, small_model, wait_for_death
from tests.servers import eventually

SETTINGS = {"workers": 2}
DATA = [("a.npy", sample(1)), ("b.npy", sample(2))]


def events(user, job, **headers):
    reply = user.get(job["links"]["events"], headers=headers)
    assert reply.headers["content-type"].startswith("text/event-stream")
    blocks = [dict(line.split(": ", 1) for line in block.splitlines()) for block in reply.text.split("\n\n")]
    return [(int(block["id"]), json.loads(block["data"])) for block in blocks if "data" in block]


def test_a_job_gives_what_the_compiler_gives_in_process(ann, tmp_path):
    model = small_model()
    for name, content in DATA:
        (tmp_path / name).write_bytes(content)
    options = {"dump_ir": True, "dump_asm": True, "export_quant_scheme": True}
    expected = compile_model(model, options, [tmp_path / name for name, _ in DATA])

    reply = ann.offer(model, DATA)
    assert reply.headers["location"] == f"/v1/jobs/{reply.json()['id']}"
    job = ann.finish(reply.json())

    assert (job["options"], job["model_name"], job["progress"], job["cached"]) == (options, "small.onnx", 1, False)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert ann.download(job, "kmodel") == expected.kmodel
    assert json.loads(ann.download(job, "report"))["layers"] == expected.report["layers"]
    assert ann.download(job, "quant_scheme").decode() == expected.quant_scheme
    dumps = json.loads(ann.download(job, "dumps"))["items"]
    assert [dump["name"] for dump in dumps] == list(expected.dumps)
    assert ann.get(dumps[0]["url"]).text == expected.dumps[dumps[0]["name"]]
    with zipfile.ZipFile(io.BytesIO(ann.download(job, "dumps_zip"))) as archive:
        assert [hashlib.sha256(archive.read(x)).hexdigest() for x in archive.namelist()] == [x["sha256"] for x in dumps]
    with zipfile.ZipFile(io.BytesIO(ann.download(job, "bundle"))) as archive:
        assert expected.kmodel in [archive.read(name) for name in archive.namelist()]


def test_a_job_can_be_verified_on_the_simulator_from_inside_its_limits(ann):
    pytest.importorskip("_nncase")
    report = json.loads(ann.download(ann.compile(small_model(), DATA, {"verify": True}), "report"))
    assert report["accuracy"][0]["simulator_cosine"] > 0.9


def test_the_broker_wakes_the_worker(server, ann):
    eventually(lambda: is_woken_by_broker(ann, [server.worker]))  # The sweep may win any one race.


def test_a_job_runs_again_with_other_options_and_no_upload(ann):
    model = small_model()
    first = ann.compile(model, DATA)
    options = {"quant_type": "int8"}
    again = ann.compile(model_id=first["model_id"], calibration_from=first["id"], options=options)
    assert (again["calibration_files"], again["cached"]) == (2, False)
    assert ann.submit(model, DATA, options)["cached"]


def test_an_exported_quant_scheme_can_be_sent_back_and_borrowed(ann):
    first = ann.compile(small_model(), DATA)
    second = ann.compile(model_id=first["model_id"], quant_scheme=("s.json", ann.download(first, "quant_scheme")))
    assert json.loads(ann.download(second, "report"))["quantisation"]["source"] == "scheme"
    assert ann.submit(model_id=first["model_id"], quant_scheme_from=second["id"])["cached"]


def test_the_cache_goes_by_content_within_one_user(ann, bob):
    model = small_model()
    first = ann.compile(model, DATA)
    renamed = ann.submit(model, DATA, {"target": "k230"}, name="other.onnx")
    assert (renamed["status"], renamed["cached"], renamed["attempts"]) == ("succeeded", True, 0)
    assert not ann.compile(model, DATA[:1])["cached"]
    assert not bob.compile(model, DATA)["cached"]
    kmodel = ann.download(first, "kmodel")
    assert ann.delete(first["links"]["self"]).status_code == 204
    assert ann.download(renamed, "kmodel") == kmodel


def test_identical_jobs_in_flight_are_compiled_once(ann, gate):
    model = small_model()
    with gate.closed():
        jobs = [ann.submit(model) for _ in range(4)]
        gate.next_child()
        # The second slot is free, and passes over all three twins for this one.
        other = ann.submit(small_model())
        gate.next_child()
        assert [ann.read(job)["status"] for job in [*jobs, other]] == ["running", *["queued"] * 3, "running"]
    assert [ann.finish(job)["attempts"] for job in jobs] == [1, 0, 0, 0]


def test_cancelling_kills_the_child_keeps_the_dumps_and_frees_its_twin(ann, gate):
    model = small_model()
    with gate.closed():
        job, twin = ann.submit(model), ann.submit(model)
        child = gate.next_child()
        assert "still running" in problem(ann.get(job["links"]["self"] + "/kmodel"), 409)
        for _ in range(2):
            assert ann.post(job["links"]["cancel"]).json()["status"] == "cancelled"
        wait_for_death(child)
    assert not ann.finish(twin)["cached"]
    eventually(lambda: ann.get(job["links"]["dumps"]).json()["items"])
    assert ann.read(job)["status"] == "cancelled"
    assert "already succeeded" in problem(ann.post(twin["links"]["cancel"]), 409)


def test_deleting_a_running_job_kills_the_child_and_leaves_nothing(ann, gate):
    with gate.closed():
        job = ann.submit(small_model(), DATA)
        child = gate.next_child()
        assert ann.delete(job["links"]["self"]).status_code == 204
        wait_for_death(child)
    for link in ("self", "model"):
        problem(ann.get(job["links"][link]), 404)
    assert ann.get("/v1/me").json()["stored_bytes"] == 0


def test_events_arrive_live_and_resume_where_they_stopped(ann, gate):
    with gate.closed():
        job = ann.submit(small_model())
        with ann.stream("GET", job["links"]["events"]) as live:
            assert any('"running"' in line for line in live.iter_lines())
        assert ann.read(job, wait=0.05)["status"] == "running"
    told = events(ann, job)
    assert [number for number, _ in told] == list(range(1, len(told) + 1))
    assert [event["status"] for _, event in told] == ["queued", *["running"] * (len(told) - 2), "succeeded"]
    assert events(ann, job, **{"Last-Event-ID": "2"}) == told[2:]
    assert ann.get(job["links"]["events"], headers={"Last-Event-ID": str(len(told))}).status_code == 204


def test_a_client_that_hangs_up_is_no_longer_waited_for(server, ann, gate):
    def answered():
        return any(x["path"] == job["links"]["self"] for x in log_records(server, "Request"))

    with gate.closed():
        job = ann.submit(small_model())
        with pytest.raises(httpx.ReadTimeout):
            ann.get(job["links"]["self"], params={"wait": 3600}, timeout=httpx.Timeout(None, read=0.2))
        eventually(answered)


def test_an_idempotency_key_gives_one_job_however_retries_race(ann, bob):
    model, key = small_model(), {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(4) as pool:
        ids = {job["id"] for job in pool.map(lambda _: ann.submit(model, headers=key), range(4))}
    assert [job["id"] for job in ann.get("/v1/jobs").json()["items"]] == list(ids)
    assert "different request" in problem(ann.offer(small_model(), headers=key), 422)
    assert bob.submit(model, headers=key)["id"] not in ids


def test_a_retry_finds_its_job_though_what_it_borrowed_from_is_gone(ann):
    first = ann.compile(small_model(), DATA)
    again = {"model_id": first["model_id"], "calibration_from": first["id"], "headers": {"Idempotency-Key": "again"}}
    job = ann.submit(**again)
    ann.delete(first["links"]["self"])
    assert ann.submit(**again)["id"] == job["id"]


def test_a_download_during_a_delete_is_whole_or_refused(ann):
    model = small_model()
    whole = zipfile.ZipFile(io.BytesIO(ann.download(ann.compile(model, DATA), "dumps_zip"))).namelist()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            job = ann.submit(model, DATA)
            replies = [pool.submit(ann.get, job["links"]["dumps_zip"]) for _ in range(3)]
            ann.delete(job["links"]["self"])
            for reply in (future.result() for future in replies):
                assert reply.status_code == 404 or zipfile.ZipFile(io.BytesIO(reply.content)).namelist() == whole


def test_a_page_of_jobs_with_long_options_is_cut_short_and_loses_none(ann):
    ids = [ann.submit(b"", options={"output_names": [letter * 900_000]})["id"] for letter in "abcd"]
    first = ann.get("/v1/jobs").json()
    assert [job["id"] for job in first["items"] + ann.get(first["next"]).json()["items"]] == ids[::-1]


def test_no_control_character_in_a_name_reaches_a_dump_or_the_log(ann, gate):
    name = "a\r=1+1;=2\n\x1b[2J\x7f\x9b\u202e é"
    model = onnx.load_from_string(small_model())
    model.graph.node[0].name = model.graph.node[1].output[0] = model.graph.output[0].name = name
    job = ann.compile(model.SerializeToString(), DATA, {"dump_quant_error": True})
    texts = {x["name"]: ann.get(x["url"]).text for x in ann.get(job["links"]["dumps"]).json()["items"]}
    assert all(text.replace("\n", "").isprintable() and "\n\\u001b" not in text for text in texts.values())
    assert name in [entry["Name"] for entry in json.loads(texts["QuantScheme.json"])["Outputs"]]
    for delimiter in ",;":
        rows = list(csv.reader(io.StringIO(texts["quant_error.csv"], newline=""), delimiter=delimiter))
        assert "é" in rows[-1][0] and not [cell for row in rows for cell in row if cell.startswith("=")]
    with gate.closed("talk"):
        job = ann.submit(small_model())
        gate.next_child()
    assert r"at the gate \x1b[2J" in ann.get(ann.finish(job)["links"]["log"]).text


def test_pages_hold_every_job_once_even_as_more_arrive(ann):
    model = small_model()
    ids = [ann.compile(model)["id"] for _ in range(5)]
    seen, path = [], "/v1/jobs?limit=2&status=succeeded"
    while path:
        page = ann.get(path).json()
        seen += [job["id"] for job in page["items"]]
        path = page["next"]
        ann.submit(model)
    assert seen == ids[::-1]
    assert ann.get("/v1/jobs?status=failed").json()["items"] == []


@pytest.mark.parametrize(
    ("model", "words"), [(b"", "empty"), (b"<html>", "HTML"), (small_model(1)[:-40], "ONNX")], ids=len
)
def test_a_file_that_is_no_model_is_named_as_such(ann, model, words):
    error = ann.compile(model, status="failed")["error"]
    assert error["kind"] == "input" and words in error["message"]
    assert words in problem(ann.post("/v1/models", files={"model": ("m.onnx", model)}), 422)


def test_a_failed_job_keeps_its_dumps_and_names_the_file_but_not_its_path(server, ann):
    job = ann.compile(small_model(), [("../../photos\\wrong.npy", sample(shape=(5, 7)))], status="failed")
    message = job["error"]["message"]
    assert '"wrong.npy"' in message and "photos" not in message and str(server.folder) not in message
    assert ann.get(job["links"]["dumps"]).json()["items"]
    assert message in problem(ann.get(job["links"]["self"] + "/report"), 409)
    assert message in ann.get(job["links"]["log"]).text


def test_a_failed_job_carries_the_compilers_fix(ann):
    job = ann.compile(small_model().replace(b"Relu", b"Nope"), status="failed")
    assert "Nope" in job["error"]["message"] and job["error"]["fix"] == {"output_names": ["t0"]}
    ann.compile(model_id=job["model_id"], options=job["options"] | job["error"]["fix"])


def test_a_bug_in_the_compiler_is_called_ours_and_its_traceback_is_logged(ann, gate):
    with gate.closed("bug"):
        job = ann.compile(small_model(), status="failed")
    assert (job["error"]["kind"], job["attempts"]) == ("internal", 1)
    assert "Traceback" in ann.get(job["links"]["log"]).text


def test_a_child_that_dies_once_is_tried_again_and_twice_fails_the_job(ann, gate):
    with gate.closed():
        job = ann.submit(small_model())
        gate.next_child().kill()
        gate.next_child()
    assert ann.finish(job)["attempts"] == 2
    with gate.closed():
        job = ann.submit(small_model())
        for _ in range(2):
            gate.next_child().kill()
        error = ann.finish(job, "failed")["error"]
    assert error["kind"] == "crash" and "signal 9" in error["message"]


def test_a_child_has_none_of_the_servers_settings_and_a_dead_warm_parent_is_replaced(server, ann, gate):
    with gate.closed():
        job = ann.submit(small_model())
        child = gate.next_child()
        assert not [name for name in child.environ() if name.startswith(("KPUFORGE_", "AWS_"))]
        assert "POSTGRES_PASSWORD" in psutil.Process(server.worker.process.pid).environ().keys() - child.environ()
        warm_parent = child.parent().parent()
        assert warm_parent.cmdline()[-1].endswith(".warm_parent")
        warm_parent.kill()
    assert ann.finish(job)["attempts"] == 1
    ann.compile(small_model())


def test_a_user_with_many_jobs_does_not_starve_another(server, ann, bob, gate):
    with gate.closed():
        many = [ann.submit(small_model()) for _ in range(8)]
        gate.next_child(), gate.next_child()
        late = bob.submit(small_model())
        ann.post(many[0]["links"]["cancel"])
        gate.next_child()
        assert bob.read(late)["status"] == "running"
        for job in many[::-1]:
            ann.post(job["links"]["cancel"])


def test_a_model_is_uploaded_once_and_stays_while_jobs_use_it(ann):
    content = small_model()
    reply = ann.post("/v1/models", files={"model": ("m.onnx", content)})
    model, path = reply.json(), reply.headers["location"]
    assert (reply.status_code, model["sha256"]) == (201, hashlib.sha256(content).hexdigest())
    assert model["inputs"] == [{"name": "x", "dtype": "float32", "shape": list(SHAPE)}]
    assert (model["op_counts"], model["unsupported"]) == ({"Conv": 1, "Relu": 1}, [])
    assert ann.post("/v1/models", files={"model": ("m.onnx", content)}).json() == model == ann.get(path).json()
    job = ann.compile(model_id=model["id"])
    problem(ann.delete(path), 409)
    ann.delete(job["links"]["self"])
    assert [item["id"] for item in ann.get("/v1/models").json()["items"]] == [model["id"]]
    assert ann.delete(path).status_code == 204
    problem(ann.offer(model_id=model["id"]), 404)


def test_a_model_that_came_with_a_job_is_inspected_on_request(ann):
    job = ann.compile(small_model(), name='модель "<1>".onnx')
    assert ann.get(job["links"]["model"]).json()["op_counts"] == {"Conv": 1, "Relu": 1}
    saved_as = ann.get(job["links"]["kmodel"]).headers["content-disposition"]
    assert saved_as.isascii() and saved_as.count('"') == 2 and "%D0%BC%D0%BE" in saved_as


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"options": {"quant_typ": "int8"}}, 'Did you mean "quant_type"'),
        ({"options": {"dump_dir": "/tmp"}}, 'Remove the option "dump_dir"'),
        ({"options": {"\ud800": 1}}, "ption"),
        ({"options": {"output_names": ["\udce9"]}}, '"output_names" holds a character that is not valid'),
        ({"options": {"input_shapes": {"\udce9": [1]}}}, "input_shapes"),
        ({"options": {"input_shapes": {"x": ["\udce9"]}}}, "input_shapes"),
        ({"options": [1]}, "one JSON object"),
        ({"calibraton": ("a.npy", b"")}, 'Did you mean "calibration"'),
        ({"quant_scheme": "scheme.json"}, "-F quant_scheme=@FILE"),
        ({"model_id": "abc"}, "not both"),
    ],
    ids=ascii,
)
def test_a_wrong_field_is_refused_with_the_remedy(ann, fields, words):
    assert words in problem(ann.offer(small_model(), **fields), 422)
    assert ann.get("/v1/me").json()["stored_bytes"] == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_options_may_be_a_file_as_windows_saves_it(ann, encoding):
    files = {"model": ("m.onnx", small_model()), "options": ("o.json", '{\r\n"dump_ir": false}'.encode(encoding))}
    assert ann.post("/v1/jobs", files=files).json()["options"]["dump_ir"] is False


def test_a_body_that_is_not_whole_multipart_makes_no_job(ann):
    problem(ann.post("/v1/jobs", json={}), 415)
    cut = b'--b\r\nContent-Disposition: form-data; name="model"; filename="m.onnx"\r\n\r\nhalf a mod'
    for body in (cut, b"nonsense"):
        problem(ann.post("/v1/jobs", content=body, headers={"Content-Type": "multipart/form-data; boundary=b"}), 400)
    assert ann.get("/v1/jobs").json()["items"] == []


def test_a_large_upload_arrives_unchanged(ann):
    stacked = io.BytesIO()
    np.savez(stacked, x=np.random.default_rng(0).random((4000, *SHAPE), np.float32))
    job = ann.compile(small_model(), [("set.npz", stacked.getvalue())], {"samples_count": 2})
    assert ann.read(job)["calibration_files"] == 1


def test_the_server_describes_itself(server, ann):
    ann.compile(small_model())
    about = ann.get("/v1/capabilities").json()
    assert "Conv" in about["ops"]["onnx"] and "CONV_2D" in about["ops"]["tflite"]
    assert about["options_schema"]["properties"]["dump_ir"]["default"] is True
    assert not [name for name in about["limits"] if "url" in name]
    assert server.http.get("/readyz").json()["checks"] == ["database", "broker", "storage", "worker"]
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    metrics = {(x.name, *x.labels.values()): x.value for family in families for x in family.samples}
    with User(server, admin=True) as admin:
        succeeded = admin.get("/v1/jobs?status=succeeded&limit=200").json()["items"]
    assert 0 < metrics["kpuforge_jobs", "succeeded"] <= len(succeeded)
    assert metrics["kpuforge_worker_slots",] == 2
    assert metrics["kpuforge_http_requests_total", "submit_job", "202"] >= 1
