"""The parts of a running server, as routes receive them."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Request

from service.api.accounts.rate_limit import RateLimit
from service.api.jobs.errands import Errands
from service.api.jobs.watcher import Watcher
from service.api.jobs.webhooks import Webhooks
from workers.broker import Broker
from workers.child.supervisor import Supervisor
from workers.settings import Settings
from workers.store.database import open_database
from workers.store.files import FileStore


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = open_database(settings)
        self.store = FileStore(settings, self.engine)
        self.broker = Broker(settings)
        self.webhooks = Webhooks(settings, self.engine)
        self.supervisor = Supervisor("service.api.warm_parent")
        self.errands = Errands(settings.limits, self.store, self.supervisor)
        self.watcher = Watcher(self.engine)
        self.rate_limit = RateLimit(settings.max_requests_per_minute)


async def _context(request: Request) -> Context:
    return request.app.state.context


Server = Annotated[Context, Depends(_context)]
