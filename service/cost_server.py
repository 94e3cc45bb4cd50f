"""`kpuforge cost-server`: times kmodels for the online cost evaluator, on a board, by a command or by estimate."""

from __future__ import annotations

import asyncio
import logging
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from compiler.cost_protocol import MAX_MILLISECONDS, SOURCE_HEADER
from compiler.errors import CompileError
from compiler.inspection import milliseconds
from compiler.kmodel import read_kmodel
from service.api.jobs.uploads import FormField, receive_form
from service.board.timer import BoardTimer
from workers.errors import SetupError
from workers.limits import Limits

log = logging.getLogger(__name__)

LIMITS = Limits(max_upload_mb=256, max_files=128)
UPLOAD_SECONDS, RUN_SECONDS = 60, 60
MAX_CONNECTIONS = 16
_FIELDS = {"files": FormField("files", "The kmodel, then the bytes of each input.")}


def serve_costs(
    host: str = "127.0.0.1", port: int = 8231, command: str | None = None, device: str | None = None
) -> None:
    """Serves until SIGINT or SIGTERM. Port 0 takes any that is free; the address goes to stderr. Raises SetupError."""
    if command and device:
        raise SetupError("Give either --command or --device, and not both.")
    with ExitStack() as resources:
        timer = resources.enter_context(closing(BoardTimer(device))) if device else None
        if timer:
            timer.open()
        how = f"times kmodels with {command}" if command else f"times kmodels on the board at {device}"
        how = how if command or device else "has no --device or --command, so it answers with estimates"
        _serve(create_app(_words(command) if command else (), timer), host, port, how)


def _serve(app: FastAPI, host: str, port: int, how: str) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"{host} port {port} is not free for the cost server: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    address = f"[{host}]" if ":" in host else host
    print(f"The cost server on http://{address}:{listener.getsockname()[1]} {how}.", file=sys.stderr, flush=True)
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", limit_concurrency=MAX_CONNECTIONS)
    uvicorn.Server(config).run([listener])


def _words(command: str) -> list[str]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        raise SetupError(f"--command {command!r} is empty or has an unclosed quote.") from None
    if not shutil.which(program):
        raise SetupError(f'--command starts with "{program}", which is not a program here. It runs without a shell.')
    return [program, *arguments]


def create_app(command: Sequence[str], timer: BoardTimer | None = None) -> FastAPI:
    app, board = FastAPI(openapi_url=None), asyncio.Lock()
    source = "measured" if command or timer else "estimate"

    @app.api_route("/", methods=["HEAD", "GET"])
    def alive() -> PlainTextResponse:
        return PlainTextResponse(f"kpuforge cost server: {source}\n", headers={SOURCE_HEADER: source})

    @app.post("/run_kmodel")
    async def run_kmodel(request: Request) -> PlainTextResponse:
        if "origin" in request.headers:
            raise HTTPException(403, "The cost server answers compilers, not web pages.")
        with tempfile.TemporaryDirectory(prefix="kpuforge-cost-") as folder:
            files = await _receive(request, Path(folder))
            try:
                async with board:  # two runs at once would slow each other
                    reply = f"{await run_in_threadpool(_time, command, timer, files, RUN_SECONDS):.6f}"
                log.info("%s ms (%s)", reply, source)
            except CompileError as error:
                reply = "-1"
                log.warning("Not timed: %s", error)
        return PlainTextResponse(reply, headers={SOURCE_HEADER: source})

    return app


async def _receive(request: Request, folder: Path) -> list[Path]:
    """The parts in their order, under names of ours."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            blobs = (await receive_form(request, _FIELDS, folder, LIMITS)).files.get("files", [])
    except TimeoutError:
        raise HTTPException(408, f"The upload took more than {UPLOAD_SECONDS} s.") from None
    except HTTPException as error:
        limits = f"A request holds at most {LIMITS.max_upload_mb} MB in {LIMITS.max_files} files."
        raise HTTPException(error.status_code, limits if error.status_code == 413 else error.detail) from None
    if not blobs:
        raise HTTPException(422, 'Send the kmodel, then each input, as files in the field "files".')
    names = ["model.kmodel", *(f"input_{number}.bin" for number in range(1, len(blobs)))]
    return [blob.path.rename(folder / name) for blob, name in zip(blobs, names, strict=True)]


def _time(command: Sequence[str], timer: BoardTimer | None, files: Sequence[Path], seconds: float) -> float:
    kmodel = files[0].read_bytes()
    if not command:
        return timer.milliseconds(kmodel) if timer else milliseconds(kmodel)
    if (count := len(read_kmodel(kmodel).inputs)) != len(files) - 1:
        raise CompileError(f"The kmodel takes {count} inputs, but {len(files) - 1} came with it.")
    with tempfile.TemporaryFile() as output:
        _run([*command, *map(str, files)], output.fileno(), seconds)
        output.seek(max(output.seek(0, os.SEEK_END) - 256, 0))
        last_line = output.read().strip().rpartition(b"\n")[2]
    with suppress(ValueError):
        if 0 <= float(last_line) <= MAX_MILLISECONDS:
            return float(last_line)
    raise CompileError(f"The command's last line must be a time in milliseconds, but it is {last_line!r}.")


def _run(words: Sequence[str], output: int, seconds: float) -> None:
    try:
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, start_new_session=True) as runner:
            try:
                runner.wait(seconds)
            except subprocess.TimeoutExpired:
                if hasattr(os, "killpg"):
                    os.killpg(runner.pid, signal.SIGKILL)  # with what it started, such as an ssh
                runner.kill()
                raise CompileError(f"The command was stopped after {seconds:g} s.") from None
    except OSError as error:
        raise CompileError(f"The command did not start: {error.strerror}.") from None
    if runner.returncode:
        raise CompileError(f"The command failed with status {runner.returncode}.")
