"""The server under load: python -m benchmarks.service_load {memory,clients,listing,turnaround} [--deployment team]"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from service.client import Client
from service.starters.example import example_files
from tests.api_users import User, sample, small_model
from tests.backends import DEPLOYMENTS, deployed
from tests.job_rows import add_jobs
from tests.oracle import onnx_model
from tests.servers import eventually
from workers.child.protocol import KMODEL
from workers.limits import MB
from workers.settings import load_settings
from workers.store.attachments import attach
from workers.store.database import open_database
from workers.store.files import Blob
from workers.store.history import change
from workers.store.tables import jobs


def milliseconds(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def read_times(user, path, count=300):
    return [milliseconds(lambda: user.get(path).raise_for_status()) for _ in range(count)]


def summary(times):
    return f"median {statistics.median(times):.1f} ms, 95th percentile {statistics.quantiles(times, n=20)[-1]:.1f} ms"


def memory(server, user):
    """The API's peak memory through the largest and the most transfers. Its children are processes of their own."""
    api, client = psutil.Process(server.process.pid), Client(server.url, user.token, timeout=900)
    user.post(user.submit(small_model())["links"]["cancel"])
    print(f"At rest: {api.memory_info().rss / MB:.0f} MB")

    def measure(what, action, times=1):
        with ThreadPoolExecutor(times) as pool:
            running, peak, began = [pool.submit(action, n) for n in range(times)], 0, time.perf_counter()
            while not all(future.done() for future in running):
                peak = max(peak, api.memory_info().rss)
                time.sleep(0.005)
        print(f"{what}: {peak / MB:.0f} MB, {time.perf_counter() - began:.1f} s", flush=True)
        return [future.result() for future in running]

    def random_file(name, megabytes):
        (path := server.folder / name).parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.writelines(os.urandom(MB) for _ in range(megabytes))
        return path

    def drain(path):
        with user.stream("GET", path) as reply:
            return sum(map(len, reply.raise_for_status().iter_raw()))

    huge, many = random_file("huge.onnx", 2300), [random_file(f"many/{n}.bin", 10) for n in range(50)]
    small = server.folder / "small.onnx"
    small.write_bytes(small_model())
    [job] = measure("A model of 2,300 MB, up", lambda _: client.submit(huge))
    huge.unlink()
    with server.database() as db:  # No test model is so large, so the upload stands in for its own kmodel.
        attach(db, job.id, {"result": [Blob(KMODEL, job.digests["model"], 2300 * MB)]})
        change(db, jobs.c.id == job.id, status="succeeded")
    assert measure("A kmodel of 2,300 MB, down", lambda _: drain(f"{job.links.self}/kmodel")) == [2300 * MB]
    client.delete(job)
    for job in measure("50 uploads of 10 MB at once", lambda n: client.submit(small, None, many[n]), 50):
        client.delete(job)

    server.add_worker(1)
    text = "g (float[1,3,1080,1920] x) => (float[1,3,1080,1920] y) { y = Sin(x) }"
    links = user.compile(onnx_model(text))["links"]
    [size, *_] = measure("10 bundles of a 1080p model at once", lambda _: drain(links["bundle"]), 10)
    print(f"Each is {size / MB:.0f} MB")
    text = "g (float[1,2048] x) => (float[1,2048] y) { y = MatMul(x, w) }"
    links = user.compile(onnx_model(text, w=(2048, 2048)))["links"]
    measure("50 kmodels of 16 MB at once", lambda _: drain(links["kmodel"]), 50)


def clients(server, user):
    """Status reads while 200 clients wait on 200 jobs: first queued, then being compiled."""
    queued = [user.submit(small_model(), [("a.npy", sample())]) for _ in range(200)]
    path = queued[0]["links"]["self"]
    print("Idle:", summary(read_times(user, path)))

    async def follow_all():
        limits = httpx.Limits(max_connections=None)
        async with httpx.AsyncClient(base_url=server.url, headers=user.headers, timeout=None, limits=limits) as http:
            waits = [http.get(job["links"]["self"], params={"wait": 600}) for job in queued[::2]]
            return await asyncio.gather(*waits, *(http.get(job["links"]["events"]) for job in queued[1::2]))

    with ThreadPoolExecutor() as pool:
        following = pool.submit(asyncio.run, follow_all())
        eventually(lambda: len(psutil.Process(server.process.pid).net_connections()) > 200)
        read_times(user, path)
        print("200 clients waiting:", summary(read_times(user, path)))
        server.add_worker(1)
        times = []
        while not following.done():
            times += read_times(user, path, 1)
            time.sleep(0.02)
    print("...while their jobs compile:", summary(times))
    good = sum(reply.status_code == 200 and '"succeeded"' in reply.text for reply in following.result())
    print(
        f"{good} of 200 saw their job succeed. API: {psutil.Process(server.process.pid).memory_info().rss / MB:.0f} MB"
    )


def listing(server, user):
    """One page among 1,000 jobs and among 100,000, nearly all of them the caller's own."""
    with server.settings_in_force():
        engine = open_database(load_settings())
    admin, rare = User(server, admin=True), User(server)
    add_jobs(engine, rare.name, 60, status="succeeded")
    add_jobs(engine, user.name, 60, status="failed")
    queries = {
        "first page": (user, "/v1/jobs"),
        "last page": (user, "/v1/jobs?cursor=200"),
        "by status": (user, "/v1/jobs?status=failed"),
        "a rare user": (rare, "/v1/jobs"),
        "an admin": (admin, "/v1/jobs"),
    }
    for total, more in ((1000, 880), (100_000, 99_000)):
        add_jobs(engine, user.name, more, status="succeeded")
        with engine.begin() as db:
            if db.dialect.name == "postgresql":
                db.exec_driver_sql("ANALYZE")  # As autovacuum would have, had they come one by one.
        # In turns, so that a busy moment falls on all alike.
        turns = [{name: read_times(*query, 1)[0] for name, query in queries.items()} for _ in range(100)]
        medians = (f"{name} {statistics.median(turn[name] for turn in turns):.1f} ms" for name in queries)
        print(f"{total} jobs:", ", ".join(medians))


def turnaround(server, user):
    """The example detector, from upload to downloaded kmodel, beside the same compile from the command line."""
    files = example_files()
    for name, content in files.items():
        (server.folder / name).parent.mkdir(exist_ok=True)
        (server.folder / name).write_bytes(content)
    model, photos = files.pop("model.onnx"), list(files.items())
    command = [
        sys.executable,
        "-m",
        "service.cli",
        "compile",
        "model.onnx",
        "-o",
        "out.kmodel",
        "--calibration",
        "photos",
    ]
    options = {"preprocess": True, "input_type": "uint8", "input_range": [0, 1]}
    command += ["--preprocess", "--input-type", "uint8", "--input-range", "0", "1"]

    def over_http(caller):
        job = caller.submit(model, photos, options)
        return caller.download(job if job["finished_at"] else caller.finish(job), "kmodel")

    def locally():
        subprocess.run(command, cwd=server.folder, check=True, capture_output=True)

    worker = server.add_worker(1)
    locally()
    assert over_http(user) == (server.folder / "out.kmodel").read_bytes()
    times = {"CLI": [], "HTTP": [], "HTTP, cached": []}
    for _ in range(9):
        with User(server) as fresh:  # The cache is each user's own.
            times["CLI"].append(milliseconds(locally))
            for kind in ("HTTP", "HTTP, cached"):
                times[kind].append(milliseconds(lambda fresh=fresh: over_http(fresh)))
    print(", ".join(f"{kind} {statistics.median(values):.0f} ms" for kind, values in times.items()))
    processes = [process := psutil.Process(worker.process.pid), *process.children()]
    print("Worker and warm parent at rest:", ", ".join(f"{x.memory_info().rss / MB:.0f} MB" for x in processes))
    print(f"One job stores {user.get('/v1/me').json()['stored_bytes'] / MB:.2f} MB")


def main():
    benchmarks = {benchmark.__name__: benchmark for benchmark in (memory, clients, listing, turnaround)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--deployment", choices=DEPLOYMENTS, default="embedded")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        deployed(arguments.deployment, Path(folder), workers=0, max_requests_per_minute=10**6) as server,
        User(server) as user,
    ):
        benchmarks[arguments.benchmark](server, user)


if __name__ == "__main__":
    main()
