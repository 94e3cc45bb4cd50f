"""A CanMV board over its serial REPL. The protocol is mpremote's; this adds files, time limits and plain errors."""

from __future__ import annotations

import base64
import hashlib
import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from struct import error as StructError

from mpremote.transport import TransportError
from mpremote.transport_serial import SerialTransport
from serial.tools.list_ports import comports

from compiler.errors import CompileError
from service.board.scripts import LIBRARY, Members

HOME = "/sdcard/kpuforge"
"""Nothing is written outside it."""
GREETINGS, GREETING_SECONDS = 4, 2
REPLY_SECONDS, RUN_SECONDS = 10, 120
"""The longest silence while a file is copied, and while a model runs."""
CHUNK_BYTES = 24 << 10

_HELPERS = """
import binascii, hashlib, os, sys
def _kf_digest(path):
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 16):
                digest.update(block)
    except OSError:
        return
    print(binascii.hexlify(digest.digest()).decode())
def _kf_write(path, mode, text):
    parts = path.split("/")
    for end in range(3, len(parts)) if mode == "wb" else ():
        try:
            os.stat("/".join(parts[:end]))
        except OSError:
            os.mkdir("/".join(parts[:end]))
    with open(path, mode) as file:
        file.write(binascii.a2b_base64(text))
"""


class BoardFault(CompileError):
    """The code that was sent raised an exception. The link is sound."""


class Board:
    def __init__(self, device: str, transport: SerialTransport) -> None:
        self._device, self._transport = device, transport

    def run(self, code: str, seconds: float | None = None, on_line: Callable[[str], None] | None = None) -> str:
        """What it prints. Raises CompileError."""
        printed, shown = bytearray(), 0

        def receive(data: bytes) -> None:
            nonlocal shown
            printed.extend(data.replace(b"\x04", b"").replace(b"\r", b""))
            if on_line and data == b"\n":
                on_line(printed[shown:-1].decode(errors="replace"))
                shown = len(printed)

        seconds = seconds or RUN_SECONDS
        try:
            _, raised = self._transport.exec_raw(code, seconds, receive)
        except (TransportError, StructError):
            raise CompileError(f"The board on {self._device} stopped answering. Reset it, and try again.") from None
        except OSError:
            raise CompileError(f"The link to {self._device} broke. Plug the board in, and try again.") from None
        if raised:
            raise BoardFault(f"On the board: {raised.decode(errors='replace').strip().splitlines()[-1]}")
        return printed.decode(errors="replace")

    def run_in(self, folder: str, code: str, on_line: Callable[[str], None] | None = None) -> str:
        """With our library as it now is in `folder`, whatever an earlier script has imported."""
        forget = f"for name in list(sys.modules):\n if name.startswith({LIBRARY!r}): del sys.modules[name]"
        within = f"sys.path.insert(0, {folder!r})\ntry:\n {code}\nfinally:\n sys.path.pop(0)"
        return self.run(f"{forget}\n{within}", on_line=on_line)

    def copy(self, folder: str, members: Members, on_progress: Callable[[str, float], None] | None = None) -> None:
        """Passes over files that are there already, so a broken copy goes on where it stopped."""
        done, total = 0, sum(map(len, members.values())) or 1
        for name, content in members.items():
            path = f"{folder}/{name}"
            if not self._holds(path, content):
                for start in range(0, len(content) or 1, CHUNK_BYTES):
                    # As text, which CanMV cannot mistake for its IDE's commands on the same port.
                    text = base64.b64encode(content[start : start + CHUNK_BYTES]).decode()
                    try:
                        self.run(f"_kf_write({path!r}, {'ab' if start else 'wb'!r}, {text!r})", REPLY_SECONDS)
                    except BoardFault as fault:
                        raise BoardFault(f"Cannot write {path}. Is the SD card there, with room? {fault}") from None
                    if on_progress:
                        on_progress("copy", (done + start) / total)
                if not self._holds(path, content):
                    raise CompileError(f"{path} arrived damaged. Try another cable, or another SD card.")
            done += len(content)

    def _holds(self, path: str, content: bytes) -> bool:
        return self.run(f"_kf_digest({path!r})").strip() == hashlib.sha256(content).hexdigest()


@contextmanager
def connect(device: str) -> Iterator[Board]:
    """Interrupts what the board is running. Raises CompileError."""
    try:
        transport = SerialTransport(device, timeout=GREETING_SECONDS)
    except (TransportError, ValueError):
        ports = ", ".join(port.device for port in comports()) or "none"
        raise CompileError(
            f"Cannot open {device}. Plug the board in, close the CanMV IDE, and see that you may use the port "
            f"(on Linux, the group dialout). Serial ports here: {ports}."
        ) from None
    try:
        transport.serial.write_timeout = REPLY_SECONDS
        _greet(device, transport)
        board = Board(device, transport)
        board.run(_HELPERS, REPLY_SECONDS)
        yield board
    finally:
        with suppress(OSError):
            transport.serial.write(b"\x03")
            transport.exit_raw_repl()
        with suppress(OSError):
            transport.serial.close()


def _greet(device: str, transport: SerialTransport) -> None:
    """With no soft reset, which would start the card's main.py. Interrupting that resets CanMV, so it takes retries."""
    for _ in range(GREETINGS):
        with suppress(TransportError, OSError), redirect_stdout(io.StringIO()):  # mpremote prints what it got
            transport.enter_raw_repl(soft_reset=False, timeout_overall=GREETING_SECONDS)
            return
        time.sleep(0.1)
    raise CompileError(
        f"No MicroPython answers on {device}. Reset the board, and use the port that the CanMV IDE uses, "
        "not that of the debug console."
    )
