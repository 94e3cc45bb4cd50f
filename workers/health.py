"""`python -m workers.health` succeeds if a worker on this machine has a live heartbeat: a container's health check."""

import socket
import sys

from workers.settings import load_settings
from workers.store.database import open_database
from workers.store.presence import live_slots


def main() -> None:
    with open_database(load_settings()).connect() as db:
        if not live_slots(db, socket.gethostname()):
            sys.exit("No worker on this machine has a live heartbeat and reaches the storage.")


if __name__ == "__main__":
    main()
