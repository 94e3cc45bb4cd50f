"""Ends a local compile with a message before the system kills it, or before the machine starts to swap.

As on a server, there are two guards. A thread watches the resident memory, which works on every system. Where there is
`setrlimit`, that also stops one huge allocation between two of the thread's looks.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from compiler.errors import CompileError

SETTING = "KPUFORGE_MAX_JOB_MEMORY_MB"
MB = 1 << 20
SHARE_OF_MACHINE = 0.9
LOOK_SECONDS = 0.05
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def limit_mb() -> int:
    if text := os.environ.get(SETTING, "").strip():
        if not (text.isdecimal() and 0 < int(text) < 1 << 40):
            raise CompileError(f'{SETTING} is "{text}". Set it to a whole number of megabytes, or unset it.')
        return int(text)
    sizes = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # it holds "max" if there is none
            sizes.append(int(Path(path).read_bytes()))
    return int(min(sizes) * SHARE_OF_MACHINE) // MB


@contextmanager
def memory_guard() -> Iterator[None]:
    """Within the block, this thread gets a MemoryError when the process outgrows the limit."""
    limit, process, guarded, done = limit_mb() * MB, psutil.Process(), threading.get_ident(), threading.Event()

    def watch() -> None:
        # It goes on after raising, because a reader may take the error for damage to its file, and carry on.
        pause = LOOK_SECONDS
        while not done.wait(pause):
            if is_over := process.memory_info().rss > limit:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(guarded), ctypes.py_object(MemoryError))
            pause = 20 * LOOK_SECONDS if is_over else LOOK_SECONDS

    with ExitStack() as undo:
        threading.Thread(target=watch, daemon=True).start()
        undo.callback(done.set)
        with suppress(ImportError, ValueError, OSError):
            import resource

            before = resource.getrlimit(resource.RLIMIT_DATA)
            ceiling = process.memory_info().vms + 2 * limit
            if before[0] == resource.RLIM_INFINITY or ceiling < before[0]:
                resource.setrlimit(resource.RLIMIT_DATA, (ceiling, before[1]))
                undo.callback(resource.setrlimit, resource.RLIMIT_DATA, before)
        yield


def explained(error: MemoryError) -> str:
    culprits = getattr(error, "__notes__", ())
    remedy = f"Use a smaller input size, or a machine with more memory. The limit is {limit_mb():,} MB ({SETTING})."
    return " ".join(["There is not enough memory for this model.", *culprits, remedy])
