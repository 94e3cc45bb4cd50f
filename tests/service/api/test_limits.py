import io
import zipfile

from tests.api_users import problem, sample, small_model, wait_for_death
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


def zipped(*contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.npy", content)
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
