"""A board for tests: a real MicroPython, whose SD card is a folder and whose CanMV modules are `stand_ins`.

The interpreter has no arrays, so each use of those modules comes here through a pipe, from firmware/boot.py.
"""

import io
import json
import operator
import os
import pty
import select
import subprocess
import threading
import tty
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tests.backends import program
from tests.servers import PATIENCE
from tests.service.board import stand_ins

FIRMWARE = Path(__file__).with_name("firmware")


class Board:
    def __init__(self, root, kpu=stand_ins.on_executor, name="k230_canmv_01studio"):
        self.root, self.kpu, self.name = Path(root), kpu, name
        self.scenes, self.shown, self.fed = [], [], []
        self.yolo, self.yolo_tasks, self.yolo_result = None, (), [[], [], []]
        self.modules, self._objects = stand_ins.modules(self), []
        for folder in "sdcard", "data":
            (self.root / folder).mkdir(parents=True, exist_ok=True)

    def path(self, path):
        return self.root / path.lstrip("/")

    def unpack(self, bundle, folder="/sdcard/my bundle"):
        zipfile.ZipFile(io.BytesIO(bundle)).extractall(self.path(folder))
        return self.path(folder)

    def run(self, script):
        """What the script prints. It gets no path of its own, as when the IDE runs it."""
        code = f"import boot\n{script.read_text(encoding='utf-8')}"
        with self._interpreter("-c", code, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            return process.communicate(timeout=PATIENCE)[0].decode()

    @contextmanager
    def plugged_in(self, unplug_after=1 << 60, running=""):
        """The path of a serial port with the REPL on it. The cable is pulled after so many bytes have gone in."""
        (port, user_end), (repl, board_end) = pty.openpty(), pty.openpty()
        for end in user_end, board_end:
            tty.setraw(end)
        device, self.received, stopping = os.ttyname(user_end), 0, threading.Event()

        def carry(process):
            with suppress(OSError):
                while self.received < unplug_after and not stopping.is_set():
                    for end in select.select([port, repl], [], [], 0.05)[0]:
                        data = os.read(end, 1 << 16)
                        self.received += len(data) * (end == port)
                        if end == port and b"\x03" in data and self.path("/sdcard/busy").exists():
                            self.path("/sdcard/busy").unlink()
                            process.send_signal(2)  # what a terminal makes of Ctrl-C; the rest is lost, as on CanMV
                        else:
                            os.write(repl if end == port else port, data)
            os.close(port)

        with self._interpreter("-i", "-c", f"import boot\n{running}", stdin=board_end, stdout=board_end) as process:
            cable = threading.Thread(target=carry, args=[process], daemon=True)
            cable.start()
            self.unplug = lambda: (stopping.set(), cable.join())
            try:
                yield device
            finally:
                self.unplug()
                for end in user_end, repl, board_end:
                    os.close(end)

    @contextmanager
    def _interpreter(self, *words, **streams):
        (requests, asking), (hearing, replies) = os.pipe(), os.pipe()
        settings = {
            "MICROPYPATH": str(FIRMWARE),
            "ROOT": str(self.root),
            "REQUESTS": f"{asking}",
            "REPLIES": f"{hearing}",
        }
        command = [program("micropython"), "-X", "heapsize=64M", *words]
        process = subprocess.Popen(
            command, env=settings, pass_fds=(asking, hearing), stderr=subprocess.STDOUT, **streams
        )
        os.close(asking), os.close(hearing)
        threading.Thread(target=self._serve, args=(requests, replies), daemon=True).start()
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def _serve(self, requests, replies):
        with suppress(BrokenPipeError), open(requests, "rb") as lines, open(replies, "wb") as out:  # noqa: PTH123
            for line in lines:
                verb, operands = json.loads(line, object_hook=self._unpacked)
                try:
                    reply = self._source(self._perform(verb, operands))
                except (Exception, KeyboardInterrupt) as error:
                    is_known = type(error) in (AttributeError, OSError, TypeError, KeyboardInterrupt, Exception)
                    reply = f"fail({type(error).__name__ if is_known else 'RuntimeError'}({str(error)!r}))"
                out.write(b"%10d%s" % (len(reply.encode()), reply.encode()))
                out.flush()

    def _perform(self, verb, operands):
        match verb, operands:
            case "modules", []:
                return list(self.modules)
            case "module", [name]:
                return self.modules[name]
            case "name", []:
                return self.name
            case "call", [function, arguments, keywords]:
                return function(*arguments, **keywords)
            case "getattr", [owner, name]:
                if isinstance(owner, np.ndarray) and name not in stand_ins.ULAB_METHODS:
                    raise AttributeError(name)
                return getattr(owner, name)
            case "getitem", [_, np.ndarray() as chosen] if not chosen.any():
                return None  # as in ulab
            case "len", [owner]:
                return len(owner)
        with np.errstate(all="ignore"):
            return getattr(operator, verb)(*operands)

    def _unpacked(self, value):
        kinds = {"remote": self._objects.__getitem__, "bytes": bytes.fromhex, "slice": lambda x: slice(*x)}
        kinds |= {"tuple": tuple, "dict": dict}
        return next((kinds[kind](inner) for kind, inner in value.items() if kind in kinds), value)

    def _source(self, value):
        """An expression that makes it in MicroPython."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list | tuple):
            items = "".join(f"{self._source(item)}," for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if value is None or isinstance(value, int | float | str):
            return repr(value)
        self._objects.append(stand_ins.as_in_ulab(value) if isinstance(value, np.ndarray) else value)
        return f"Remote({len(self._objects) - 1})"
