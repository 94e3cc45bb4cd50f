"""What the API needs from the compiler, asked of a limited child so that this process never parses a model."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException

from compiler.errors import CompileError
from workers.child import protocol
from workers.child.supervisor import Supervisor
from workers.limits import Limits
from workers.store.files import Blob, FileStore, LocalBlob

_CHILDREN_AT_ONCE = 2
_STATUS = {"limit": 413, "storage": 507}


class Inspector:
    def __init__(self, limits: Limits, store: FileStore, supervisor: Supervisor) -> None:
        self._limits, self._store, self._supervisor = limits, store, supervisor
        self._children = CapacityLimiter(_CHILDREN_AT_ONCE)
        self._ops: dict[str, list[str]] | None = None

    async def summarise(self, model: Blob) -> dict[str, Any]:
        """A `ModelSummary` as JSON."""
        if isinstance(model, LocalBlob):
            return await self._ask("inspect", lambda folder: os.link(model.path, folder / protocol.MODEL))
        return await self._ask("inspect", lambda folder: self._store.fetch({protocol.MODEL: model.digest}, folder))

    async def supported_ops(self) -> dict[str, list[str]]:
        self._ops = self._ops or await self._ask("list_ops", lambda _: None)
        return self._ops

    async def _ask(self, task: Literal["inspect", "list_ops"], prepare: Callable[[Path], None]) -> dict[str, Any]:
        def ask() -> protocol.Message:
            with self._store.scratch() as folder:
                prepare(folder)
                return self._supervisor.ask(protocol.Request(task=task, folder=str(folder), limits=self._limits))

        last = await to_thread.run_sync(ask, limiter=self._children)
        if last.error is None:
            return last.answer or {}
        if last.error.kind in _STATUS:
            raise HTTPException(_STATUS[last.error.kind], last.error.message)
        if task == "list_ops":
            raise HTTPException(503, last.error.message)
        prefix = "" if last.error.kind == "input" else "The model could not be read. "
        raise CompileError(prefix + last.error.message, last.error.fix)
