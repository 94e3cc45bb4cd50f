"""An ONNX file on ONNX Runtime, in a child process, since it can abort on an odd model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from compiler.verdict.reference import RuntimeFailure, ask, start_runtime

__all__ = ["Runtime", "RuntimeFailure"]


class Runtime:
    def __init__(self, path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._child = start_runtime()
        self._unsent: list[Any] = [("onnx", str(path), inputs, outputs)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError), self._child:
            self._child.kill()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Raises RuntimeFailure."""
        messages, self._unsent = [*self._unsent, inputs], []
        if isinstance(answer := ask(self._child, messages), str):
            raise RuntimeFailure(answer)
        return answer
