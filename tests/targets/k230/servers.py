"""Real cost servers on loopback."""

import shlex
import sys
from contextlib import contextmanager

from tests.servers import Process


@contextmanager
def cost_server(folder, script=None, run_seconds=60):
    """`script` is the Python text of the operator's command."""
    command = script and shlex.join([sys.executable, "-S", "-c", script])
    code = f"import service.cost_server as s; s.RUN_SECONDS = {run_seconds}; s.serve_costs(port=0, command={command!r})"
    server = Process([sys.executable, "-c", code], folder / "cost-server.log")
    try:
        server.url = server.until_it_prints(r"http://127\.0\.0\.1:\d+(?= )")[0]
        yield server
    finally:
        server.stop()
