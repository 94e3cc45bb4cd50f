"""The parts of a running server, as routes receive them."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Request

from service.api.accounts.rate_limit import RateLimit
from service.api.jobs.inspection import Inspector
from service.api.jobs.watcher import Watcher
from workers.broker import celery_app
from workers.child.supervisor import Supervisor
from workers.settings import Settings
from workers.store.database import open_database
from workers.store.files import FileStore


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = open_database(settings)
        self.store = FileStore(settings, self.engine)
        self.celery = celery_app(settings)
        self.supervisor = Supervisor()
        self.inspector = Inspector(settings.limits, self.store, self.supervisor)
        self.watcher = Watcher(self.engine)
        self.rate_limit = RateLimit(settings.max_requests_per_minute)


async def _context(request: Request) -> Context:
    return request.app.state.context


Server = Annotated[Context, Depends(_context)]
