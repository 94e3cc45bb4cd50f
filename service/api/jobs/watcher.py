"""Lets any number of requests wait for jobs to change, at the cost of one look for them all."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from fastapi import HTTPException
from sqlalchemy import Engine, select
from sqlalchemy.exc import SQLAlchemyError

from service.api.accounts.tokens import User, shut_out
from workers.outcome import UNFINISHED
from workers.store.tables import jobs

_QUICKEST_SECONDS = 0.02
_SECONDS_PER_JOB = 0.001
"""The pause grows with the number of jobs watched, so that looking takes a fixed small share of the process."""


@dataclass
class _Wish:
    job_id: str
    user: User
    past_revision: int | None
    is_shut_out: bool = False


class Watcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: dict[asyncio.Event, _Wish] = {}
        self._task: asyncio.Task[None] | None = None
        self.closed = False

    async def wait(self, job_id: str, user: User, seconds: float, past_revision: int | None = None) -> None:
        """Returns when the job has ended, is gone or has passed the revision, or when the time is up.

        Raises a 401 if the user's token is revoked meanwhile.
        """
        if self.closed:
            return
        event = asyncio.Event()
        wish = self._waiting[event] = _Wish(job_id, user, past_revision)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
        finally:
            del self._waiting[event]
        if wish.is_shut_out:
            raise HTTPException(401, "This token has been revoked.", {"WWW-Authenticate": "Bearer"})

    def close(self) -> None:
        """Lets every waiting request answer, so that the server can stop."""
        self.closed = True
        for event in self._waiting:
            event.set()

    async def _watch(self) -> None:
        while waiting := dict(self._waiting):
            job_ids = {wish.job_id for wish in waiting.values()}
            with suppress(SQLAlchemyError):  # Waiting clients ride out a restart of the database.
                users = {wish.user for wish in waiting.values()}
                revisions, unwelcome = await asyncio.to_thread(self._look, job_ids, users)
                for event, wish in waiting.items():
                    revision, wish.is_shut_out = revisions.get(wish.job_id), wish.user in unwelcome
                    has_news = revision is None or (wish.past_revision is not None and revision > wish.past_revision)
                    if has_news or wish.is_shut_out:
                        event.set()
            await asyncio.sleep(min(1, _QUICKEST_SECONDS + _SECONDS_PER_JOB * len(job_ids)))

    def _look(self, job_ids: set[str], users: set[User]) -> tuple[dict[str, int], set[User]]:
        """The revisions of the jobs that are unfinished, and the users who are shut out."""
        with self._engine.connect() as db:
            rows = db.execute(select(jobs.c.id, jobs.c.revision, jobs.c.status).where(jobs.c.id.in_(job_ids)))
            return {row.id: row.revision for row in rows if row.status in UNFINISHED}, shut_out(db, users)
