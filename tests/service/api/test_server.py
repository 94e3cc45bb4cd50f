"""The embedded server as one person runs it: no tokens, one process."""

import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from service.api.accounts.tokens import create_token, revoke_token
from tests.api_users import Gate, User, log_records, problem, small_model, wait_for_death
from tests.servers import environment, running_server
from workers.errors import SetupError


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), cors_origins="https://tool.example") as started:
        yield started


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Origin": "https://tool.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
    ],
    ids=str,
)
def test_without_tokens_only_local_callers_and_named_sites_are_served(server, headers, status):
    assert server.http.get("/v1/jobs", headers=headers).status_code == status


def test_the_api_process_never_loads_numpy_even_to_inspect_and_compile(server):
    with User(server, token="unneeded") as user:
        model = user.post("/v1/models", files={"model": ("m.onnx", small_model())}).json()
        user.compile(model_id=model["id"])
    loaded = [mapping.path for mapping in psutil.Process(server.process.pid).memory_maps()]
    assert [path for path in loaded if "pydantic" in path] and not [path for path in loaded if "numpy" in path]


def test_a_write_that_finds_no_room_gives_a_clear_error_and_harms_nothing(tmp_path):
    with running_server(tmp_path) as server, User(server) as user:
        before = user.compile(small_model())
        kmodel, files = user.download(before, "kmodel"), sorted((server.data_dir / "files").rglob("*"))
        # Unlike a small disk, a ceiling on the size of files needs no privilege.
        process = psutil.Process(server.process.pid)
        usual = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (8 << 20, usual[1]))
        assert "disk is full" in problem(user.offer(bytes(9 << 20)), 507)
        assert sorted((server.data_dir / "files").rglob("*")) == files
        assert not list((server.data_dir / "scratch").iterdir())
        process.rlimit(resource.RLIMIT_FSIZE, usual)
        large = user.compile(bytes(9 << 20), status="failed")
        process.rlimit(resource.RLIMIT_FSIZE, (8 << 20, usual[1]))
        error = user.compile(model_id=large["model_id"], status="failed")["error"]
        assert error["kind"] == "storage" and "disk is full" in error["message"]
        assert user.download(before, "kmodel") == kmodel
        user.compile(small_model())


def test_stopping_answers_waiting_clients_and_the_job_goes_on_after_a_restart(tmp_path):
    gate = Gate(tmp_path)
    with running_server(tmp_path, env=gate.env) as server, User(server) as user, ThreadPoolExecutor() as pool:
        with gate.closed():
            job = user.submit(small_model())
            child = gate.next_child()
            assert [record["job_id"] for record in log_records(server, "Job started")] == [job["id"]]
            with user.stream("GET", job["links"]["events"]) as stream:
                lines = stream.iter_lines()
                assert any('"queued"' in line for line in lines)
                stopped = pool.submit(server.stop)
                assert not any('"succeeded"' in line for line in lines)
            assert stopped.result() == 0
            wait_for_death(child)
        assert "Traceback" not in server.output()
        server.start()
        assert user.finish(job)["attempts"] == 2
        stored = b"".join(path.read_bytes() for path in (server.data_dir / "database").iterdir())
        assert user.name.encode() in stored and user.token.encode() not in stored
        revoke_token(user.name, server.data_dir)
        problem(server.http.get("/v1/jobs"), 401)


def test_a_server_that_cannot_start_says_why(tmp_path):
    def refusal(*flags, **settings):
        command = [sys.executable, "-m", "service.cli", "serve", "--data-dir", tmp_path, *flags]
        run = subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=180)
        assert run.returncode == 2 and "Traceback" not in run.stderr
        return " ".join(run.stderr.split())

    assert "kpuforge token create" in refusal("--host", "0.0.0.0", "--port", "0")
    assert "KPUFORGE_MAX_FILES" in refusal(max_files="many")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("--port", str(taken.getsockname()[1]))


def test_token_commands_refuse_what_makes_no_sense(tmp_path):
    create_token("ann", data_dir=tmp_path)
    for name, words in (("ann", "already has"), ("(local)", "cannot name"), ("", "cannot name")):
        with pytest.raises(SetupError, match=words):
            create_token(name, data_dir=tmp_path)
    with pytest.raises(SetupError, match="no token"):
        revoke_token("bob", tmp_path)
