"""Runs the compose file's own commands and settings as processes, with its addresses moved to loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.api_users import User, small_model
from tests.backends import Postgres, Redis, free_port, program, shared
from tests.servers import Process, environment, eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    # From an empty folder, so that a developer's own .env stays out.
    folder = tmp_path_factory.mktemp("project")
    command = [program("docker-compose"), "-f", ROOT / "docker-compose.yml", "--project-directory", folder]
    config = subprocess.run([*command, "config", "--format", "json"], env=environment(), capture_output=True, text=True)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


def test_every_lasting_service_has_a_health_check_and_only_the_api_is_published(services):
    assert {name for name, service in services.items() if "healthcheck" in service} == set(services) - {"first-token"}
    assert [name for name, service in services.items() if "ports" in service] == ["api"]


def test_the_image_is_built_from_files_that_exist_and_does_not_run_as_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    sources = {word for line in re.findall(r"^COPY (\w.*) \S+$", dockerfile, re.M) for word in line.split()}
    assert sources == admitted and all((ROOT / source).exists() for source in sources)
    assert re.findall(r"^USER (.*)", dockerfile, re.M) == ["10001"]


def test_the_services_come_up_and_compile_with_the_first_token(services, tmp_path):
    redis, postgres, port = Redis(services["redis"]["command"][1:]), shared(Postgres), free_port()
    postgres.run(f"CREATE DATABASE {services['postgres']['environment']['POSTGRES_DB']}")
    moved = {
        "postgres:5432": f"127.0.0.1:{postgres.port}",
        "redis:6379": f"127.0.0.1:{redis.port}",
        "0.0.0.0": "127.0.0.1",
        "8230": str(port),
        "/files": str(tmp_path / "files"),
    }

    def local(text):
        return re.sub("|".join(map(re.escape, moved)), lambda match: moved[match[0]], text)

    def launch(name, command, label):
        env = environment(data_dir=tmp_path / label)
        env |= {key: local(value) for key, value in services[name]["environment"].items()}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
        return Process(list(map(local, command)), tmp_path / f"{label}.log", env=env)

    def is_healthy(name):
        return launch(name, services[name]["healthcheck"]["test"][1:], f"{name}-check").process.wait() == 0

    def first_token():
        run = launch("first-token", services["first-token"]["command"], "first-token")
        assert run.process.wait() == 0, run.output()
        return run.output().strip()

    with ExitStack() as stack:
        stack.callback(redis.kill)
        token = first_token()
        assert first_token() == ""
        assert not is_healthy("worker")
        for name, ready in (("api", "serving on"), ("worker", "Worker started")):
            process = launch(name, services[name]["command"], name)
            stack.callback(process.stop)
            process.until_it_prints(ready)
            eventually(lambda name=name: is_healthy(name), f"a healthy {name}")
        with User(SimpleNamespace(url=f"http://127.0.0.1:{port}"), token=token) as admin:
            assert admin.get("/v1/me").json()["admin"]
            assert admin.get("/readyz").status_code == 200
            assert admin.download(admin.compile(small_model()), "kmodel").startswith(b"LDMK")
