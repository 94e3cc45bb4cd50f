"""Kills each part of a team server while jobs flow, then checks that each job ended once, with the right bytes."""

import hashlib
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx

from compiler import compile_model
from tests.api_users import Gate, User, is_woken_by_broker, sample, small_model, wait_for_death
from tests.backends import Postgres, Redis
from tests.servers import eventually, running_server

FAULTS = ("child", "worker", "api", "redis", "postgres")
DATA = [("a.npy", sample())]


def persist(request):
    """What any client should do: retry a broken connection or a 503, and nothing else."""

    def attempt():
        with suppress(httpx.TransportError):
            reply = request()
            return reply.status_code != 503 and reply.raise_for_status()

    return eventually(attempt, "the server")


def submit(user, seed):
    return persist(lambda: user.offer(small_model(seed), DATA, headers={"Idempotency-Key": str(seed)})).json()


def await_end(user, job):
    def ended():
        latest = persist(lambda: user.get(job["links"]["self"], params={"wait": 10})).json()
        return latest["finished_at"] and latest

    return eventually(ended, "the job to end")


def undisturbed(seed, folder):
    (folder / "a.npy").write_bytes(DATA[0][1])
    return compile_model(small_model(seed), None, [folder / "a.npy"]).kmodel


def check_files(root):
    for path in root.glob("??/*"):
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name, f"{path} is damaged"


def kill_everything_in_turn(folder, count, rounds):
    """How many jobs took how many attempts."""
    gate, chance = Gate(folder), random.Random(0)
    with ExitStack() as stack:
        redis, postgres = Redis(), Postgres()
        settings = {"broker_url": redis.new_url(), "database_url": postgres.new_url(), "storage_url": folder / "files"}
        server = stack.enter_context(running_server(folder, 0, gate.env, lease_seconds=5, **settings))
        workers = [server.add_worker(data_dir=folder / f"worker{i}") for i in range(2)]
        user, pool = stack.enter_context(User(server)), stack.enter_context(ThreadPoolExecutor(2))
        accepted, faults = {}, FAULTS * rounds
        for turn, fault in enumerate(faults):
            # The gate makes sure that a compile is under way. After the first round, it opens before the blow falls.
            with gate.closed():
                batch = {seed: pool.submit(submit, user, seed) for seed in range(1 + turn, 1 + count, len(faults))}
                child = gate.next_child()
                [worker] = [x for x in workers if x.process.pid in [parent.pid for parent in child.parents()]]
                victim = {"child": child, "worker": worker, "api": server, "redis": redis, "postgres": postgres}[fault]
                at_once = turn < len(FAULTS) or victim is child
                if at_once:
                    victim.kill()
                    if fault in ("child", "worker"):
                        wait_for_death(child)
            if not at_once:
                time.sleep(chance.uniform(0, 0.3))
                victim.kill()
            if victim is not child:
                victim.start()
            accepted |= {seed: await_end(user, job.result()) for seed, job in batch.items()}

        listed, path = [], "/v1/jobs"
        while path:
            page = persist(lambda path=path: user.get(path)).json()
            listed, path = listed + page["items"], page["next"]
        assert sorted(job["id"] for job in listed) == sorted(job["id"] for job in accepted.values())
        assert len(listed) == count
        for seed, job in accepted.items():
            log = user.download(job, "log").decode()
            assert job in listed and job["status"] == "succeeded" and log.count("Z succeeded") == 1, log
            assert user.download(job, "kmodel") == undisturbed(seed, folder), f"Job {job['id']} has other bytes."
        check_files(folder / "files")
        persist(lambda: user.get("/readyz"))
        eventually(lambda: is_woken_by_broker(user, workers), "the workers to listen to the new Redis")
        return Counter(job["attempts"] for job in accepted.values())
