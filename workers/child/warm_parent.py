"""A process that imports the compiler once, then forks for each socket that it is handed on standard input.

Each fork is a keeper, which forks the child proper. The keeper reports how the child ended, and kills it as soon as
the socket's other end closes: so no child outlives a cancel or its worker, even one that is stuck in native code.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pkgutil
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

import psutil

import compiler
from workers.child import protocol, tasks
from workers.child.protocol import Message, Request
from workers.limits import MB


def main() -> None:
    for module in pkgutil.walk_packages(compiler.__path__[:1], f"{compiler.__name__}."):
        # The compiler imports much only on demand. What fails here fails again in the job that needs it.
        with suppress(Exception):
            importlib.import_module(module.name)
    gc.freeze()  # Or the child's collector would touch, and so copy, every inherited page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as channel:
            _fork(lambda: _keep(control, channel))


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _keep(control: socket.socket, channel: socket.socket) -> None:
    def send(message: Message) -> None:
        # The leading line end parts it from whatever a killed child left unfinished.
        channel.sendall(f"\n{message.model_dump_json(exclude_none=True)}\n".encode())

    def kill_all() -> None:
        with suppress(psutil.Error):
            for descendant in psutil.Process().children(recursive=True):
                descendant.kill()
        os.killpg(0, signal.SIGKILL)

    def kill_on_hang_up() -> None:
        with suppress(OSError):
            channel.recv(1)
        kill_all()

    control.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel.set_inheritable(False)
    try:
        request = Request.model_validate_json(channel.makefile("rb").readline())
        child = _fork(lambda: _run(request, send))
        threading.Thread(target=kill_on_hang_up, daemon=True).start()
        send(Message(exit_code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    finally:
        kill_all()


def _run(request: Request, send: tasks.Send) -> None:
    send(Message(pid=os.getpid()))
    os.chdir(request.folder)
    os.environ["TMPDIR"] = request.folder
    output = os.open(protocol.OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    faulthandler.enable()
    os.nice(5)  # The API stays quick on a machine that it shares with compiles.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The supervisor watches resident memory. This stops a single huge allocation between two of its looks.
    ceiling = psutil.Process().memory_info().vms + 2 * request.limits.max_job_memory_mb * MB
    with suppress(ValueError):  # A lower limit is already in force.
        resource.setrlimit(resource.RLIMIT_DATA, (ceiling, ceiling))
    send(tasks.perform(request, send))


if __name__ == "__main__":
    main()
