import socket
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

from compiler import compile_model
from service.client import Client, JobCancelled, JobFailed, NotAuthorised, NotFound, Refused, Unreachable
from service.sending import model_part
from tests.servers import running_server, server  # noqa: F401
from tests.user_files import FRAMES, example, save_convolution  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.fixture
def small(tmp_path):
    return save_convolution(tmp_path / "small.onnx")


@pytest.fixture
def faulty_proxy(server):
    """Passes each request on to the server. While there are `faults`, it takes one and spoils the answer with it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = server.http.post(self.path, content=body, headers=dict(self.headers))
            fault = proxy.faults.pop(0) if proxy.faults else None
            if fault != "hang up":
                self.send_response(fault or answer.status_code)
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(b"<html>" if fault else answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


def test_a_folder_compiles_to_the_same_bytes_as_it_does_locally(client, example):
    shown = []
    job = client.submit(client.upload_model(example / "model.onnx"), FRAMES, example / "photos")
    client.wait(job, lambda stage, fraction: shown.append(fraction))
    assert client.download(job) == compile_model(example / "model.onnx", FRAMES, [example / "photos"]).kmodel
    assert client.report(job)["inputs"][0]["dtype"] == "uint8"
    assert shown == sorted(shown) and shown[-1] == 1


def test_external_data_travels_with_its_model_and_nothing_else_does(client, small, tmp_path):
    expected, model = compile_model(small).kmodel, onnx.load(small)
    (folder := tmp_path / "export" / "weights").mkdir(parents=True)
    path, location = folder.parent / "m.onnx", f"weights/{'é' * 70}.data"
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    (folder.parent / "notes.txt").write_text("{}")
    with ExitStack() as resources:
        assert zipfile.ZipFile(model_part(path, resources)[1][1]).namelist() == ["model.onnx", location]
    job = client.wait(client.submit(path))
    client.save(job, tmp_path / "m.kmodel")
    assert (job.model_name, (tmp_path / "m.kmodel").read_bytes()) == ("m.onnx", expected)

    model.graph.initializer[0].external_data[0].value = "../small.onnx"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(JobFailed, match="outside its own folder"):
        client.wait(client.submit(path))


def test_a_download_that_is_cut_off_leaves_no_file(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(replies.pop(0))

    whole = b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nkmodel"
    replies = [whole[:-2], whole[:-2], whole]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        with pytest.raises(Unreachable):
            Client(f"http://127.0.0.1:{site.server_port}", retries=0).save("job", tmp_path / "saved")
        assert not list(tmp_path.iterdir())
        Client(f"http://127.0.0.1:{site.server_port}").save("job", tmp_path / "saved")
        site.shutdown()
    assert (tmp_path / "saved").read_bytes() == b"kmodel"


def test_a_submission_whose_answers_are_lost_makes_one_job(client, faulty_proxy, tmp_path):
    faulty_proxy.faults = ["hang up", 503, 429]
    job = Client(faulty_proxy.url).submit(save_convolution(tmp_path / "retried.onnx"))
    assert [other.id for other in client.jobs() if other.model_name == "retried.onnx"] == [job.id]


def test_retries_come_to_an_end(faulty_proxy, small):
    faulty_proxy.faults = [502] * 5
    with pytest.raises(Unreachable, match="502 Bad Gateway"):
        Client(faulty_proxy.url, retries=2).submit(small)
    assert len(faulty_proxy.faults) == 2


def test_an_address_with_no_server_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(Unreachable, match=url):
            Client(url, retries=0).job("any")
    with pytest.raises(Unreachable, match="must begin with http"):
        Client("localhost:8230")


def test_errors_have_types_and_carry_the_fix(client, small, tmp_path):
    with pytest.raises(Refused, match='Did you mean "target"'):
        client.submit(small, {"targt": "cpu"})
    (tmp_path / "empty").mkdir()
    with pytest.raises(Refused, match="holds 0 files"):
        client.submit(small, calibration=tmp_path / "empty")
    with pytest.raises(NotFound):
        client.job("missing")
    with pytest.raises(JobFailed) as failure:
        client.wait(client.submit(small, FRAMES | {"input_shape": [1, 8, 8, 3]}))
    assert (failure.value.job.error.kind, failure.value.fix) == ("input", {"input_layout": "NHWC"})
    assert any(name.endswith(".ir") for name in client.dumps(failure.value.job))


def test_tokens_paging_and_waiting_through_a_restart(tmp_path, small, monkeypatch):
    with running_server(tmp_path, workers=0) as idle:
        monkeypatch.setenv("KPUFORGE_TOKEN", idle.create_token("ann"))
        with pytest.raises(NotAuthorised):
            Client(idle.url, "kpf_wrong").submit(small)
        client = Client(idle.url, retries=1)
        jobs = [client.submit(small) for _ in range(52)]
        client.delete(jobs.pop())
        assert [job.id for job in client.jobs("queued")] == [job.id for job in reversed(jobs)]

        def restart_and_cancel(stage, fraction):
            if stage == "queued":
                idle.kill()
                threading.Thread(target=lambda: (idle.start(), Client(idle.url).cancel(jobs[0]))).start()

        with pytest.raises(JobCancelled):
            client.wait(jobs[0], restart_and_cancel)
