"""What tests of the service do again and again: make a model, be a user, hold a compile."""

import io
import itertools
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
from onnx import TensorProto, helper, numpy_helper

from tests.servers import PATIENCE, eventually

SHAPE = (1, 3, 8, 8)
_numbers = itertools.count(1)


def small_model(seed=None, relus=1):
    """A convolution. Without a seed, one that no other test has compiled."""
    weights = np.random.default_rng(seed or 1_000_000 + next(_numbers)).normal(size=(4, 3, 3, 3)).astype(np.float32)
    nodes = [helper.make_node("Conv", ["x", "w"], ["t0"], name="conv")]
    nodes += [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"]) for i in range(relus)]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)
    y = helper.make_tensor_value_info(f"t{relus}", TensorProto.FLOAT, (1, 4, 6, 6))
    graph = helper.make_graph(nodes, "small", [x], [y], [numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def sample(seed=0, shape=SHAPE):
    """The bytes of a `.npy` file."""
    file = io.BytesIO()
    np.save(file, np.random.default_rng(seed).random(shape, np.float32))
    return file.getvalue()


def form(model=None, calibration=(), options=None, name="small.onnx", **fields):
    parts = [("model", (name, model))] if model is not None else []
    parts += [("calibration", file) for file in calibration]
    parts += [("options", (None, json.dumps(options)))] if options is not None else []
    return parts + [(field, value if isinstance(value, tuple) else (None, value)) for field, value in fields.items()]


class User(httpx.Client):
    """A new user with a token of their own."""

    def __init__(self, server, admin=False, token=None):
        self.name = f"user{next(_numbers)}"
        self.token = token or server.create_token(self.name, admin)
        headers = {"Authorization": f"Bearer {self.token}"}
        super().__init__(base_url=server.url, headers=headers, timeout=2 * PATIENCE, trust_env=False, verify=False)

    def offer(self, *arguments, headers=None, **keywords):
        return self.post("/v1/jobs", files=form(*arguments, **keywords), headers=headers)

    def submit(self, *arguments, **keywords):
        reply = self.offer(*arguments, **keywords)
        assert reply.status_code == 202, reply.text
        return reply.json()

    def read(self, job, **query):
        return self.get(job["links"]["self"], params=query).raise_for_status().json()

    def finish(self, job, status="succeeded"):
        job = self.read(job, wait=PATIENCE)
        assert job["status"] == status, self.get(job["links"]["log"]).text
        return job

    def compile(self, *arguments, status="succeeded", **keywords):
        return self.finish(self.submit(*arguments, **keywords), status)

    def download(self, job, link):
        return self.get(job["links"][link]).raise_for_status().content


def problem(reply, status):
    """The detail of a reply that must be an RFC 9457 problem."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    assert reply.json()["status"] == status
    return reply.json()["detail"]


class Gate:
    """Give `env` to a server, and its compiles stop half way while the gate is closed."""

    def __init__(self, folder):
        self._file = Path(folder) / "gate"
        tests, site = Path(__file__).parent, Path(folder) / "gated"
        shutil.copytree(tests / "service" / "gated", site, dirs_exist_ok=True)
        self.env = {"PYTHONPATH": f"{site}:{tests.parent}"}

    @contextmanager
    def closed(self, fault="none"):
        """With the fault `hog`, the compile takes 400 MB more; with `bug`, it raises; with `talk`, it prints."""
        self._met = {mark.suffix for mark in self._file.parent.glob("gate.[0-9]*")}
        flags = self._file.with_suffix(f".{fault}"), self._file
        for flag in flags:
            flag.touch()
        try:
            yield
        finally:
            for flag in flags:
                flag.unlink()

    def next_child(self):
        """The next process to arrive at the gate."""
        arrivals = eventually(lambda: {x.suffix for x in self._file.parent.glob("gate.[0-9]*")} - self._met, "a child")
        self._met.add(arrival := min(arrivals))
        return psutil.Process(int(arrival[1:]))


def wait_for_death(process):
    def is_dead():
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(is_dead, "the process to die")


def log_records(process, message):
    lines = (json.loads(line) for line in process.output().split("\n")[:-1] if line.startswith("{"))
    return [record for record in lines if record["message"] == message]


def is_woken_by_broker(user, workers):
    """Whether a message, and not the sweep, sets a worker to a new job."""
    job = user.compile(small_model())
    claims = [claim for worker in workers for claim in log_records(worker, "Job claimed")]
    return any(claim["job_id"] == job["id"] and claim["woken_by"] == "broker" for claim in claims)
