"""What the API has a limited child do while a client waits, so that this process never parses a model or a tensor."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool

from compiler.errors import CompileError
from workers.child import protocol
from workers.child.supervisor import Supervisor
from workers.limits import Limits
from workers.outcome import JobError
from workers.store.files import Blob, FileStore, LocalBlob

_CHILDREN_AT_ONCE, _CHILDREN_OF_ONE_USER = 3, 2
"""A user queues for their own share first. So one user never takes every slot, and several take turns."""
_STATUS = {"limit": 413, "storage": 507}


def refusal(error: JobError) -> Exception:
    """What a child's failure is to the client that waits for it."""
    if error.kind == "input":
        return CompileError(error.message, error.fix)
    return HTTPException(_STATUS.get(error.kind, 503 if error.kind == "crash" else 500), error.message)


class Errands:
    """Cancelling a call kills its child."""

    def __init__(self, limits: Limits, store: FileStore, supervisor: Supervisor) -> None:
        self._limits, self._store, self._supervisor = limits, store, supervisor
        self._slots = asyncio.Semaphore(_CHILDREN_AT_ONCE)
        self._shares: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_CHILDREN_OF_ONE_USER))
        self._ops: dict[str, list[str]] | None = None

    async def summarise(self, user: str, model: Blob) -> dict[str, Any]:
        """A `ModelSummary` as JSON."""

        def prepare() -> None:
            if isinstance(model, LocalBlob):
                (folder / protocol.MODEL).parent.mkdir()
                os.link(model.path, folder / protocol.MODEL)
            else:
                self._store.fetch({protocol.MODEL: model}, folder)

        async with contextmanager_in_threadpool(self._store.scratch()) as folder:
            last = await self._run(user, prepare, task="inspect", folder=str(folder))
        if last.error and last.error.kind in ("crash", "internal"):
            raise CompileError(f"The model could not be read. {last.error.message}")
        return _answer(last)

    async def supported_ops(self) -> dict[str, list[str]]:
        if self._ops is None:
            async with contextmanager_in_threadpool(self._store.scratch()) as folder:
                self._ops = _answer(await self._run("", lambda: None, task="list_ops", folder=str(folder)))
        return self._ops

    async def lay_out_bundle(
        self, user: str, results: Mapping[str, Blob], options: dict[str, Any], folder: Path
    ) -> dict[str, Path]:
        """Its members, as files in the folder."""
        wanted = {name: blob for name, blob in results.items() if name in protocol.RESULTS["compile"]}
        request = {"task": "bundle", "folder": str(folder), "options": options}
        last = await self._run(user, lambda: self._store.fetch(wanted, folder), **request)
        return {name: folder / file for name, file in _answer(last).items()}

    async def _run(self, user: str, prepare: Callable[[], None], **request: Any) -> protocol.Message:
        unwanted = threading.Event()

        def run() -> protocol.Message:
            prepare()
            with closing(self._supervisor.run(protocol.Request(limits=self._limits, **request))) as messages:
                return next(x for x in messages if x.error or x.answer is not None or unwanted.is_set())

        async with self._shares[user], self._slots:
            running = asyncio.ensure_future(run_in_threadpool(run))
            try:
                return await asyncio.shield(running)
            finally:
                unwanted.set()
                await asyncio.gather(running, return_exceptions=True)  # Its slot and folder are in use until then.


def _answer(last: protocol.Message) -> dict[str, Any]:
    if last.error:
        raise refusal(last.error)
    return last.answer or {}
