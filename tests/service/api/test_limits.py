import io
import zipfile

import onnx
import pytest

from tests.api_users import form, problem, sample, small_model, wait_for_death
from tests.oracle import onnx_model
from tests.servers import eventually

SETTINGS = {
    "max_upload_mb": 2,
    "max_files": 3,
    "max_unzipped_mb": 3,
    "max_graph_nodes": 10,
    "max_job_memory_mb": 350,
    "max_unfinished_jobs": 2,
    "max_stored_mb": 3,
    "max_requests_per_minute": 60,
}
MB = 1 << 20


def zipped(*contents, name="{}.npy"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(name.format(number), content)
    return [("set.zip", file.getvalue())]


def limit_passed(job):
    assert job["error"]["kind"] == "limit"
    return job["error"]["message"]


def test_too_large_an_upload_is_refused_with_or_without_a_stated_length(server, ann):
    assert "KPUFORGE_MAX_UPLOAD_MB" in problem(ann.offer(bytes(2 * MB)), 413)
    head = b'--b\r\nContent-Disposition: form-data; name="model"; filename="m.onnx"\r\n\r\n'
    chunked = iter([head, *[bytes(MB)] * 3])
    reply = ann.post("/v1/models", content=chunked, headers={"Content-Type": "multipart/form-data; boundary=b"})
    assert "KPUFORGE_MAX_UPLOAD_MB" in problem(reply, 413)
    assert not list((server.data_dir / "scratch").iterdir())


def test_too_many_files_are_refused_loose_or_zipped(ann):
    ann.compile(small_model(), [("a.npy", sample())] * 3)
    assert "KPUFORGE_MAX_FILES" in problem(ann.offer(small_model(), [("a.npy", sample())] * 4), 413)
    assert "KPUFORGE_MAX_FILES" in limit_passed(ann.compile(small_model(), zipped(*[sample()] * 4), status="failed"))


def test_a_zip_that_unpacks_too_large_fails_the_job(ann):
    assert "KPUFORGE_MAX_UNZIPPED_MB" in limit_passed(
        ann.compile(small_model(), zipped(bytes(4 * MB)), status="failed")
    )


def test_an_npz_in_a_zip_counts_as_unpacked(ann):
    [(_, npz)] = zipped(bytes(4 * MB))
    for field in ("calibration", "evaluation"):
        job = ann.post("/v1/jobs", files=[*form(small_model()), (field, *zipped(npz, name="{}.NPZ"))]).json()
        assert "KPUFORGE_MAX_UNZIPPED_MB" in limit_passed(ann.finish(job, "failed"))


def test_what_a_mac_adds_counts_as_no_file(ann):
    names = [name for n in range(3) for name in (f"set/{n}.npy", f"__MACOSX/set/._{n}.npy")] + ["set/.DS_Store"]
    files = [(name, sample() if name.startswith("set") and name.endswith("npy") else b"litter") for name in names]
    assert ann.compile(small_model(), files)["calibration_files"] == 3
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files:
            archive.writestr(name, content)
    ann.compile(small_model(), [("set.zip", packed.getvalue())])


@pytest.mark.parametrize(
    "body",
    [
        "y = Loop(turns, , x) <body = b (int64 i, bool on, float[] a) => (bool on, float[] z) { z = Sin(a) }>",
        "y = LSTM<hidden_size = 4>(x, w, w)",
    ],
    ids=lambda body: body[4:8],
)
def test_a_loop_counts_as_unrolled(ann, body):
    model = onnx_model(f"g (float[20,1,4] x) => (float[] y) <int64 turns = {{20}}> {{ {body} }}", w=(1, 16, 4))
    assert "KPUFORGE_MAX_GRAPH_NODES" in limit_passed(ann.compile(model, status="failed"))
    assert "KPUFORGE_MAX_GRAPH_NODES" in problem(ann.post("/v1/models", files={"model": ("m.onnx", model)}), 413)


def test_a_description_too_long_to_hold_is_refused(ann):
    model = onnx.load_from_string(small_model())
    model.graph.input[0].name = model.graph.node[0].input[0] = "\1" * (MB // 2)
    reply = ann.post("/v1/models", files={"model": ("m.onnx", model.SerializeToString())})
    assert "names are very long" in problem(reply, 413)


def test_too_large_a_graph_is_refused_by_both_routes(ann):
    ann.compile(small_model(relus=9))
    model = small_model(relus=10)
    assert "11 nodes" in limit_passed(ann.compile(model, status="failed"))
    assert "KPUFORGE_MAX_GRAPH_NODES" in problem(ann.post("/v1/models", files={"model": ("m.onnx", model)}), 413)


def test_a_job_that_takes_too_much_memory_fails_and_the_worker_lives_on(ann, gate):
    with gate.closed("hog"):
        assert "KPUFORGE_MAX_JOB_MEMORY_MB" in limit_passed(ann.compile(small_model(), status="failed"))
    ann.compile(small_model())


def test_a_full_queue_refuses_new_jobs_but_not_retries_or_other_users(ann, bob, gate):
    model, key = small_model(), {"Idempotency-Key": "k"}
    with gate.closed():
        first, second = ann.submit(small_model()), ann.submit(model, headers=key)
        child = gate.next_child()
        reply = ann.offer(small_model())
        assert "KPUFORGE_MAX_UNFINISHED_JOBS" in problem(reply, 429) and int(reply.headers["retry-after"]) > 0
        assert ann.submit(model, headers=key)["id"] == second["id"]
        bob.submit(small_model())
        ann.post(first["links"]["cancel"])
        wait_for_death(child)
        last = ann.submit(small_model())
    ann.finish(last)


def test_a_user_over_the_storage_quota_can_go_on_after_deleting(ann):
    first = ann.submit(bytes(MB + MB // 2))
    assert "KPUFORGE_MAX_STORED_MB" in problem(ann.offer(bytes(2 * MB - 1000)), 413)
    ann.delete(first["links"]["self"])
    ann.submit(bytes(2 * MB - 1000))


def test_the_rate_limit_is_for_each_user_and_lifts(ann, bob):
    refused = next(reply for reply in (ann.get("/v1/me") for _ in range(1000)) if reply.status_code != 200)
    assert "KPUFORGE_MAX_REQUESTS_PER_MINUTE" in problem(refused, 429)
    assert refused.headers["retry-after"] == "1"
    assert bob.get("/v1/me").status_code == 200
    eventually(lambda: ann.get("/v1/me").status_code == 200)
