"""A process that imports the compiler once, then forks for each pipe that it is handed on standard input.

Each fork is a keeper, which forks the child proper. The keeper reports how the child ended, and kills it as soon as
the pipe's other end closes: so no child outlives a cancel or its worker, even one that is stuck in native code.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pkgutil
import resource
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import psutil

import compiler
from workers.child import protocol, tasks
from workers.child.protocol import Message, Request
from workers.limits import MB
from workers.outcome import JobError

_TOO_LONG = Message(
    error=JobError(
        kind="limit",
        message=f"Describing the model takes over {protocol.MAX_MESSAGE_BYTES // MB} MB: its names are very long, or "
        "thousands of its nodes are not supported. Run `kpuforge inspect` on your own machine.",
    )
)


def main(offered: Mapping[str, tasks.Perform]) -> None:
    for module in pkgutil.walk_packages(compiler.__path__[:1], f"{compiler.__name__}."):
        # The compiler imports much only on demand. What fails here fails again in the job that needs it.
        with suppress(Exception):
            importlib.import_module(module.name)
    gc.freeze()  # Or the child's collector would touch, and so copy, every inherited page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, ConnectionError):  # The supervisor has gone.
        while True:
            with Connection(recv_handle(control)) as channel, suppress(ConnectionError):
                channel.send_bytes(Message().model_dump_json().encode())  # It has arrived.
                _fork(partial(_keep, control, channel, offered))


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _keep(control: Connection, channel: Connection, offered: Mapping[str, tasks.Perform]) -> None:
    def send(message: Message) -> None:
        data = message.model_dump_json(exclude_none=True).encode()
        channel.send_bytes(data if len(data) <= protocol.MAX_MESSAGE_BYTES else _TOO_LONG.model_dump_json().encode())

    def kill_all() -> None:
        with suppress(psutil.Error):
            for descendant in psutil.Process().children(recursive=True):
                descendant.kill()
        os.killpg(0, signal.SIGKILL)

    def kill_on_hang_up() -> None:
        with suppress(OSError):
            channel.poll(None)
        kill_all()

    control.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(channel.fileno(), False)
    try:
        request = Request.model_validate_json(channel.recv_bytes())
        child = _fork(lambda: _run(offered[request.task], request, send))
        threading.Thread(target=kill_on_hang_up, daemon=True).start()
        send(Message(exit_code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    finally:
        kill_all()


def _run(task: tasks.Perform, request: Request, send: tasks.Send) -> None:
    send(Message(pid=os.getpid()))
    os.chdir(request.folder)
    os.environ["TMPDIR"] = tempfile.tempdir = request.folder
    output = os.open(protocol.OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    faulthandler.enable()
    if request.task == "compile":
        os.nice(5)  # Whatever a client is waiting for stays quick on a machine that it shares with compiles.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The supervisor watches resident memory. This stops a single huge allocation between two of its looks.
    ceiling = psutil.Process().memory_info().vms + 2 * request.limits.max_job_memory_mb * MB
    with suppress(ValueError):  # A lower limit is already in force.
        resource.setrlimit(resource.RLIMIT_DATA, (ceiling, ceiling))
    send(tasks.perform(task, request, send))


if __name__ == "__main__":
    main(tasks.TASKS)
