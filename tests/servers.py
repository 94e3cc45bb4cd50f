"""Real kpuforge servers and workers for tests, as processes on loopback.

    with running_server(tmp_path, cors_origins="http://127.0.0.1:9000") as server:   # any setting, by its name
        server.url, server.http (an httpx client), server.create_token("ann")

Or import the fixture `server`: one tokenless embedded server for a whole test module.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

PATIENCE = 180
"""Seconds to wait for anything. A passing test never uses them up."""

# A shell starts a background job with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def eventually(probe, what="the condition", seconds=PATIENCE):
    """The first true value that the probe gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.03)
    return value


def environment(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("KPUFORGE_")}
    return inherited | {f"KPUFORGE_{name.upper()}": str(value) for name, value in settings.items()}


class Process:
    """A program that can be killed and started again, with its output in a file."""

    def __init__(self, command, log, **popen):
        self.command, self.log, self.popen = command, Path(log), popen
        self.start()

    def start(self):
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            command = [str(word) for word in self.command]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.popen)

    def output(self):
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def until(self, probe, what):
        def check():
            assert self.process.poll() is None, f"{self.command} exited:\n{self.output()}"
            return probe()

        return eventually(check, what)

    def until_it_prints(self, pattern):
        return self.until(lambda: re.search(pattern, self.output()), pattern)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.kill()


class Server(Process):
    def __init__(self, folder, workers=1, env=None, **settings):
        self.folder, self.data_dir, self.workers = Path(folder), Path(folder) / "data", workers
        self.env = environment(**{"data_dir": self.data_dir, "shutdown_seconds": 0} | settings) | (env or {})
        self.port = 0
        self._others = []
        super().__init__(None, self.folder / "server.log", env=self.env)
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def start(self):
        """After a kill, on the same port."""
        self.command = [sys.executable, "-m", "service.cli", "serve", "--port", self.port, "--workers", self.workers]
        super().start()
        self.port = int(self.until_it_prints(r"serving on http://127.0.0.1:(\d+)\n")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def add_worker(self, concurrency=1, **settings):
        code = f"from workers.runner import run_worker; run_worker({concurrency})"
        env = self.env | {f"KPUFORGE_{name.upper()}": str(value) for name, value in settings.items()}
        self._others.append(
            Process([sys.executable, "-c", code], self.folder / f"worker{len(self._others)}.log", env=env)
        )
        return self._others[-1]

    @contextmanager
    def settings_in_force(self):
        """Lets this process read the server's settings, as a command on its machine would."""
        with pytest.MonkeyPatch.context() as patch:
            for key, value in self.env.items():
                patch.setenv(key, value)
            yield

    @contextmanager
    def database(self):
        from workers.settings import load_settings
        from workers.store.database import open_database

        with self.settings_in_force():
            engine = open_database(load_settings())
        with engine.begin() as db:
            yield db
        engine.dispose()

    def create_token(self, name, admin=False):
        from service.api.accounts.tokens import create_token

        with self.settings_in_force():
            return create_token(name, admin)

    def close(self):
        self.http.close()
        for process in (*self._others, self):
            process.stop()


@contextmanager
def running_server(folder, workers=1, env=None, **settings):
    started = Server(folder, workers, env, **settings)
    try:
        yield started
    finally:
        started.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server")) as started:
        yield started
