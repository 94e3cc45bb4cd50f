"""Kills each part of a team server while jobs flow, then checks that each job ended once, with the right bytes.

python -m benchmarks.fault_drill [--jobs 200] [--rounds 4]
python -m benchmarks.fault_drill --small-disk FOLDER     # an empty file system of about 32 MB, which it fills
"""

import argparse
import hashlib
import random
import sqlite3
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx

from compiler import compile_model
from tests.api_users import Gate, User, is_woken_by_broker, problem, sample, small_model, wait_for_death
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


def fill_the_disk(folder, disk):
    """The embedded server keeps database, queue and files on the disk, which fills up in the middle of a compile."""
    gate, ballast = Gate(folder), disk / "ballast"
    with running_server(folder, 1, gate.env, data_dir=disk / "data", lease_seconds=5) as server, User(server) as user:
        before = user.compile(small_model(1), DATA)
        with gate.closed():
            caught = user.submit(small_model(2), DATA)
            child = gate.next_child()
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                for _ in range(1 << 16):
                    file.write(bytes(4096))
                raise SystemExit(f"{disk} has room for over 256 MB. Give a smaller file system.")
            print("A new job:", problem(user.offer(small_model(3), DATA), 507))
        wait_for_death(child)
        assert user.download(before, "kmodel") == undisturbed(1, folder)
        ballast.unlink()
        caught = await_end(user, caught)
        print("The running job:", caught["status"], caught["error"] or "once there was room")
        assert caught["status"] == "succeeded" or caught["error"]["kind"] == "storage"
        for seed in (2, 3):
            assert user.download(user.compile(small_model(seed), DATA), "kmodel") == undisturbed(seed, folder)
    check_files(disk / "data" / "files")
    with closing(sqlite3.connect(disk / "data" / "database" / "kpuforge.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print("The database and every file are intact.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--small-disk", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.small_disk:
            fill_the_disk(Path(folder), arguments.small_disk)
            return
        attempts = kill_everything_in_turn(Path(folder), arguments.jobs, arguments.rounds)
    print(
        f"{arguments.jobs} jobs each ended once, with the right bytes, through {arguments.rounds * len(FAULTS)} kills."
    )
    print("Jobs by number of attempts:", dict(sorted(attempts.items())))


if __name__ == "__main__":
    main()
