"""Who is calling, and whether they may. It runs before any of the body is read."""

from __future__ import annotations

import ipaddress
import math
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from service.api.accounts.tokens import LOCAL_USER, User, identify
from service.api.context import Server
from service.api.problems import retry_later
from workers.limits import named

_bearer = HTTPBearer(auto_error=False, description="From `kpuforge token create`. Required once a token exists.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def authenticate(
    request: Request, server: Server, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> User:
    with server.engine.connect() as db:
        user = identify(db, bearer.credentials if bearer else None)
    if user is None:
        cause = "This token is wrong or has been revoked." if bearer else "This server needs a token."
        remedy = 'Send "Authorization: Bearer TOKEN"; its operator makes one with `kpuforge token create NAME`.'
        raise HTTPException(401, f"{cause} {remedy}", {"WWW-Authenticate": "Bearer"})
    if user is LOCAL_USER:
        _refuse_foreign_pages(request, server.settings.allowed_origins)
    if delay := server.rate_limit.delay(user.name):
        limit = f"{server.settings.max_requests_per_minute} requests a minute {named('max_requests_per_minute')}"
        raise retry_later(
            429, f"This server allows {limit}. To follow a job, use ?wait= or its events.", math.ceil(delay)
        )
    request.state.user = user.name
    return user


def _refuse_foreign_pages(request: Request, allowed_origins: list[str]) -> None:
    """With no token to ask for, any page in the user's browser could otherwise drive the server."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local = False
    if not is_local:
        raise HTTPException(403, f'A server without tokens answers only as localhost, not as "{host}". Create a token.')
    if origin is None:
        # Browsers send no Origin for an image or a script, but they do say where the request comes from.
        embedded = request.headers.get("sec-fetch-mode") == "no-cors"
        foreign = embedded and request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    else:
        foreign = origin != f"{request.scope['scheme']}://{host}" and origin not in allowed_origins
    if foreign:
        raise HTTPException(
            403, "A server without tokens refuses pages of other sites. Name the site in KPUFORGE_CORS_ORIGINS."
        )


Caller = Annotated[User, Depends(authenticate)]
