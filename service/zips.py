"""Writes a zip as a stream, so that its size costs no memory."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Streamed:
    """Content that is read only when its turn comes, a piece at a time."""

    size: int
    chunks: Callable[[], Iterable[bytes]]


Content = bytes | str | Streamed


class _Outlet(io.RawIOBase):
    """It cannot seek, so `zipfile` puts each member's size and checksum after it."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pieces.append(data)
        return len(data)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def zip_chunks(members: Mapping[str, Content]) -> Iterator[bytes]:
    """Undated, so that the same members give the same bytes."""
    with zipfile.ZipFile(outlet := _Outlet(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            is_huge = isinstance(content, Streamed) and content.size > zipfile.ZIP64_LIMIT // 2
            with archive.open(name, "w", force_zip64=is_huge) as member:
                for chunk in content.chunks() if isinstance(content, Streamed) else [content]:
                    member.write(chunk.encode() if isinstance(chunk, str) else chunk)
                    yield outlet.drain()
            archive.getinfo(name).external_attr = 0o100644 << 16
    yield outlet.drain()
