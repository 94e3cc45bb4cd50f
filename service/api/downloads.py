"""Replies that are sent a piece at a time, so that their size costs no memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from service.zips import Streamed
from workers.limits import MB

_PIECE_BYTES = MB // 8


class Download(StreamingResponse):
    """The first piece is read here, while a failure can still be a proper error. A later one breaks the connection."""

    def __init__(
        self, chunks: Iterator[bytes], media_type: str, headers: Mapping[str, str], resources: ExitStack | None = None
    ) -> None:
        pieces = _regrouped(chunks)
        super().__init__(chain([next(pieces)], pieces), media_type=media_type, headers=headers)
        self._resources = resources.pop_all() if resources else ExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await run_in_threadpool(self._resources.close)


def _regrouped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        pending += chunk
        if len(pending) >= _PIECE_BYTES:
            yield pending
            pending = b""
    yield pending


def streamed(path: Path) -> Streamed:
    def chunks() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(_PIECE_BYTES), b"")

    return Streamed(path.stat().st_size, chunks)
