"""The compiler's side of the cost server's protocol."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import httpx

from compiler.cost_protocol import MAX_MILLISECONDS, SOURCE_HEADER

CONNECT_SECONDS, REPLY_SECONDS = 3.0, 90.0
MAX_REPLY_BYTES = 256


class ServerAway(Exception):
    """Its text completes "The cost server ...". It holds no address: a job's owner reads it."""


class CostServer:
    def __init__(self, url: str, reply_seconds: float = REPLY_SECONDS) -> None:
        self._url, self._reply_seconds = url.rstrip("/"), reply_seconds
        self._tls = url.lower().startswith("https:")
        self.estimates = False
        """It has said that a figure was not measured."""

    def is_online(self) -> bool:
        try:
            return self._ask("HEAD", "/", min(CONNECT_SECONDS, self._reply_seconds))[0] == 200
        except ServerAway:
            return False

    def milliseconds(self, kmodel: bytes, inputs: Sequence[bytes]) -> float | None:
        """None if it could not run this kmodel. Raises ServerAway."""
        parts = [("kmodel", kmodel), *((f"input_{number}", data) for number, data in enumerate(inputs, 1))]
        status, body = self._ask("POST", "/run_kmodel", self._reply_seconds, files=[("files", part) for part in parts])
        try:
            milliseconds = float(body)
        except ValueError:
            return None
        return milliseconds if status == 200 and 0 <= milliseconds <= MAX_MILLISECONDS else None

    def _ask(self, method: str, path: str, seconds: float, **content: Any) -> tuple[int, bytes]:
        deadline, body = time.monotonic() + seconds, b""
        timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
        try:
            # Loading certificates takes longer than a request, so it is left out where there is no TLS.
            with httpx.stream(
                method, self._url + path, timeout=timeout, verify=self._tls, trust_env=False, **content
            ) as response:
                self.estimates |= response.headers.get(SOURCE_HEADER) == "estimate"
                for piece in response.iter_bytes():
                    if len(body := body + piece) > MAX_REPLY_BYTES:
                        return response.status_code, b""
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("The reply trickles.")
                return response.status_code, body
        except httpx.TimeoutException:
            raise ServerAway(f"did not answer within {seconds:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL):
            raise ServerAway("went offline") from None
