"""What the server offers, and to whom."""

from __future__ import annotations

from importlib.metadata import version

from fastapi import APIRouter

from compiler.options import CompileOptions
from service.api.accounts import quotas
from service.api.accounts.access import Caller
from service.api.accounts.tokens import LOCAL_USER
from service.api.context import Server
from service.api.jobs.submission import SERVICE_DEFAULTS
from service.schemas import Account, Capabilities

router = APIRouter(prefix="/v1", tags=["server"])


@router.get("/capabilities")
async def get_capabilities(server: Server) -> Capabilities:
    """The version, the ops of each format, the limits and the options."""
    schema = CompileOptions.model_json_schema()
    for name, default in SERVICE_DEFAULTS.items():
        schema["properties"][name]["default"] = default
    ops = await server.errands.supported_ops()
    return Capabilities(version=version("kpuforge"), ops=ops, limits=server.settings.limits, options_schema=schema)


@router.get("/me")
def get_account(server: Server, user: Caller) -> Account:
    """Whose token this is, and how much of their quotas is used."""
    with server.engine.connect() as db:
        return Account(
            name=user.name,
            admin=user.admin,
            token_required=user is not LOCAL_USER,
            stored_bytes=quotas.stored_bytes(db, user),
            unfinished_jobs=quotas.unfinished_jobs(db, user),
        )
