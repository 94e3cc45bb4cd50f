"""Real Redis, PostgreSQL and S3 servers on loopback, and the two ways to deploy kpuforge."""

import atexit
import importlib.util
import itertools
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import httpx
import psutil
import pytest

from tests.servers import Process, running_server

DEPLOYMENTS = ["embedded", "team"]
_numbers = itertools.count()


def lacking(what):
    (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(f"{what} is not installed.")


def program(name):
    # Debian's first: PostgreSQL will not run as root, and another user may be unable to read root's own copy.
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (debian[-1] if debian else shutil.which(name)) or lacking(name)


def free_port():
    """Below the range of outgoing connections, so that it is still free when a killed server comes back."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Backend(Process):
    ready = ""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="kpuforge-test-"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)

    def launch(self, *command, **popen):
        super().__init__(command, self.folder / "log", cwd=self.folder, **popen)

    @contextmanager
    def frozen(self):
        """With its children. Connections stay open, and new ones are accepted, but nothing answers."""
        (parent := psutil.Process(self.process.pid)).suspend()
        family = [parent, *parent.children(recursive=True)]
        try:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def start(self):
        super().start()
        atexit.register(self.kill)
        self.until_it_prints(self.ready)


class Redis(Backend):
    """It saves nothing, so a restart loses its data."""

    ready = "Ready to accept connections"

    def __init__(self, arguments=("--save", "", "--databases", 256)):
        super().__init__()
        self.launch(program("redis-server"), *arguments, "--bind", "127.0.0.1", "--port", self.port)

    def new_url(self):
        return f"redis://127.0.0.1:{self.port}/{next(_numbers)}"


class Postgres(Backend):
    ready = "ready to accept connections"

    def __init__(self):
        super().__init__()
        if not importlib.util.find_spec("psycopg"):
            lacking("psycopg")
        account = {"user": "nobody"} if os.getuid() == 0 else {}
        if account:
            shutil.chown(self.folder, "nobody")
        popen = account | {"env": os.environ | {"LC_ALL": "C"}}
        data = self.folder / "data"
        command = [program("initdb"), "-D", data, "-U", "kpuforge", "-A", "trust", "-E", "UTF8", "--no-sync"]
        initdb = Process(command, self.folder / "initdb.log", cwd=self.folder, **popen)
        assert initdb.process.wait() == 0, initdb.output()
        self.launch(program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", "", **popen)

    def kill(self):
        """With every backend, as a power cut would; any left would keep a new server from starting."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            backends = psutil.Process(self.process.pid).children()
            for backend in backends:
                with suppress(psutil.Error):
                    backend.kill()
            super().kill()
            psutil.wait_procs(backends, timeout=10)

    def start(self):
        super().start()
        atexit.register(self._shut_down)

    def _shut_down(self):
        """Unlike a kill, this gives back its shared memory."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def run(self, statement):
        import psycopg

        with psycopg.connect(f"postgresql://kpuforge@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def new_url(self):
        name = f"test{next(_numbers)}"
        self.run(f"CREATE DATABASE {name}")
        return f"postgresql://kpuforge@127.0.0.1:{self.port}/{name}"


class S3(Backend):
    ready = "Running on"

    def __init__(self):
        super().__init__()
        if not all(map(importlib.util.find_spec, ("moto", "flask_cors", "s3fs"))):
            lacking("moto's S3 server")
        self.launch(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_url(self):
        bucket = f"bucket{next(_numbers)}"
        httpx.put(f"{self.env['AWS_ENDPOINT_URL']}/{bucket}", timeout=None, trust_env=False).raise_for_status()
        return f"s3://{bucket}/kpuforge"


class Relay(Backend):
    """The way to a backend, which can be cut while the backend lives on."""

    ready = "Relaying"

    def __init__(self, backend):
        super().__init__()
        self._behind = backend.port
        self.launch(sys.executable, Path(__file__).with_name("relay.py"), self.port, backend.port)

    def instead_of(self, url):
        return url.replace(f":{self._behind}", f":{self.port}")

    @contextmanager
    def cut(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


@cache
def shared(backend):
    """One for the whole test process; each user takes a database or bucket of its own."""
    return backend()


@contextmanager
def deployed(kind, folder, workers=1, env=None, **settings):
    """`embedded`: one process. `team`: Redis, PostgreSQL and S3, and a worker that shares no folder with the API."""
    if kind == "embedded":
        with running_server(folder, workers, env, **settings) as server:
            server.worker = server
            yield server
        return
    backends = {"broker_url": Redis, "database_url": Postgres, "storage_url": S3}
    urls = {name: shared(backend).new_url() for name, backend in backends.items()}
    with running_server(folder, 0, shared(S3).env | (env or {}), **urls | settings) as server:
        if workers:
            server.worker = server.add_worker(workers, data_dir=Path(folder) / "worker-data")
        yield server
