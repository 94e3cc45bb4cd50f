"""Kills, freezes or cuts off each part of a server, and checks that each job ends once, with the right bytes.

python -m benchmarks.fault_drill [--jobs 200] [--rounds 4]
python -m benchmarks.fault_drill --outages [--lease 20] [--clients 60]
python -m benchmarks.fault_drill --small-disk FOLDER     # an empty file system of about 32 MB, which it fills
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tests.api_users import Gate, User, problem, small_model, wait_for_death
from tests.fault_drill import DATA, FAULTS, await_end, check_files, kill_everything_in_turn, undisturbed
from tests.outage_drill import OUTAGES, outlast_outages
from tests.servers import running_server

MOST_REQUEST_SECONDS = 15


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


def time_outages(folder, lease_seconds, clients):
    slowest = 0
    for deployment, outages in OUTAGES.items():
        (folder / deployment).mkdir()
        for x in outlast_outages(folder / deployment, deployment, outages, lease_seconds, clients, pause=5):
            print(
                f"{deployment}, {x.part} {x.how}: {x.jobs} jobs each ended once, with the right bytes; "
                f"the slowest of {x.requests} requests took {x.slowest_seconds:.1f} s",
                flush=True,
            )
            slowest = max(slowest, x.slowest_seconds)
    if slowest > MOST_REQUEST_SECONDS:
        raise SystemExit(f"A request took over {MOST_REQUEST_SECONDS} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--outages", action="store_true")
    parser.add_argument("--lease", type=float, default=20, help="Seconds. Each outage lasts six leases.")
    parser.add_argument("--clients", type=int, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.small_disk:
            fill_the_disk(Path(folder), arguments.small_disk)
            return
        if arguments.outages:
            time_outages(Path(folder), arguments.lease, arguments.clients)
            return
        attempts = kill_everything_in_turn(Path(folder), arguments.jobs, arguments.rounds)
    print(
        f"{arguments.jobs} jobs each ended once, with the right bytes, through {arguments.rounds * len(FAULTS)} kills."
    )
    print("Jobs by number of attempts:", dict(sorted(attempts.items())))


if __name__ == "__main__":
    main()
