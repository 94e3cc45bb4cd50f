"""Freezes or cuts off each part of a server for longer than five leases, while jobs run and users keep asking."""

import itertools
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, select

from tests.api_users import Gate, User, is_woken_by_broker, problem, small_model
from tests.backends import S3, Postgres, Redis, Relay
from tests.fault_drill import DATA, await_end, persist, submit, undisturbed
from tests.servers import eventually, running_server
from workers.store.leases import MAX_LOST_LEASES
from workers.store.tables import jobs

OUTAGES = {
    "team": [(part, how) for part in ("database", "broker", "storage") for how in ("frozen", "cut off")],
    "embedded": [("database", "locked"), ("storage", "unmounted")],
}


@dataclass
class Outcome:
    part: str
    how: str
    jobs: int
    requests: int
    slowest_seconds: float


@contextmanager
def team(folder, gate, lease_seconds):
    with ExitStack() as stack:
        backends = {"database": Postgres(), "broker": Redis(), "storage": S3()}
        relays = {part: Relay(backend) for part, backend in backends.items()}
        for process in (backends["broker"], backends["storage"], *relays.values()):
            stack.callback(process.kill)
        urls = {f"{part}_url": relays[part].instead_of(backend.new_url()) for part, backend in backends.items()}
        env = gate.env | {name: relays["storage"].instead_of(value) for name, value in backends["storage"].env.items()}
        server = stack.enter_context(running_server(folder, 0, env, lease_seconds=lease_seconds, **urls))
        workers = [server.add_worker(data_dir=folder / f"worker{i}") for i in range(2)]
        yield server, workers, lambda part, how: backends[part].frozen() if how == "frozen" else relays[part].cut()


@contextmanager
def embedded(folder, gate, lease_seconds):
    @contextmanager
    def outage(part, _):
        if part == "database":
            with closing(sqlite3.connect(server.data_dir / "database" / "kpuforge.sqlite", timeout=60)) as other:
                other.execute("BEGIN IMMEDIATE")
                yield
            return
        files = server.data_dir / "files"
        files.rename(folder / "unmounted")
        files.mkdir()
        yield
        (folder / "unmounted").rename(files)

    with running_server(folder, 2, gate.env, lease_seconds=lease_seconds) as server:
        yield server, [server], outage


def requests_of_every_kind(user, done, seed):
    links, key = done["links"], {"Idempotency-Key": str(seed)}
    paths = [
        "/readyz",
        "/metrics",
        "/v1/jobs",
        *(links[x] for x in ("self", "events", "kmodel", "bundle", "dumps_zip")),
    ]
    return [
        *(partial(user.get, path) for path in paths),
        lambda: user.offer(small_model(seed), DATA, headers=key),
        lambda: user.post("/v1/models", files={"model": ("m.onnx", small_model(seed))}),
    ]


def keep_asking(request, over, pause):
    """The time of each request."""
    times = []
    while not over.wait(pause if times else 0):
        began = time.monotonic()
        reply = request()
        times.append(time.monotonic() - began)
        assert reply.is_success or (problem(reply, 503) and reply.headers["retry-after"])
    return times


def outlast_outages(folder, deployment, outages, lease_seconds, clients=10, pause=2):
    """Yields each outage's outcome, once its jobs have been checked."""
    gate, seeds = Gate(folder), itertools.count(1)
    deploy = {"team": team, "embedded": embedded}[deployment]
    with deploy(folder, gate, lease_seconds) as (server, workers, outage), User(server) as user:
        done = await_end(user, submit(user, next(seeds)))
        accepted = {done["id"]}
        for part, how in outages:
            *before, during = itertools.islice(seeds, 5)
            over = threading.Event()
            with ThreadPoolExecutor(clients) as pool, ExitStack() as until_it_is_back:
                # Two jobs finish compiling in the outage, two wait through it, and one is offered during it.
                with gate.closed():
                    for seed in before:
                        submit(user, seed)
                    gate.next_child(), gate.next_child()
                    until_it_is_back.enter_context(outage(part, how))
                until_it_is_back.callback(over.set)
                requests = itertools.islice(itertools.cycle(requests_of_every_kind(user, done, during)), clients)
                asking = [pool.submit(keep_asking, request, over, pause) for request in requests]
                time.sleep((MAX_LOST_LEASES + 1) * lease_seconds)
                assert how == "locked" or part in problem(server.http.get("/readyz"), 503)
            times = [seconds for client in asking for seconds in client.result()]

            for seed in (*before, during):
                job = await_end(user, submit(user, seed))
                log = persist(partial(user.get, job["links"]["log"])).text
                assert job["status"] == "succeeded" and log.count("Z succeeded") == 1, log
                assert persist(partial(user.get, job["links"]["kmodel"])).content == undisturbed(seed, folder)
                accepted.add(job["id"])
            assert {job["id"] for job in user.get("/v1/jobs").json()["items"]} == accepted
            with server.database() as db:
                assert not db.scalar(select(func.sum(jobs.c.lost_leases + jobs.c.crashes))), "A job took the blame."
            persist(lambda: user.get("/readyz"))
            yield Outcome(part, how, len(before) + 1, len(times), max(times))
        eventually(lambda: is_woken_by_broker(user, workers), "the workers to listen to the broker again")
