"""The commands that run until they are stopped: `serve` and `worker`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from service.cli import new_app

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")]
DataDir = Annotated[Path | None, Option(help="Holds the database and files.  [default: KPUFORGE_DATA_DIR, .kpuforge]")]

app = new_app()


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8230,
    data_dir: DataDir = None,
    workers: Annotated[int | None, Option(min=0, help="How many compiles run at once; 0 for the API only.")] = None,
) -> None:
    from service.api import server

    server.serve(host, port, data_dir, workers)


@app.command()
def worker(
    concurrency: Annotated[int | None, Option(min=1, help="How many compiles run at once.")] = None,
    data_dir: DataDir = None,
) -> None:
    from workers.runner import run_worker

    run_worker(concurrency, data_dir)
