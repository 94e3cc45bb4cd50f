"""Finds jobs and models on a user's behalf. Another user's look just like ones that do not exist."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from sqlalchemy import JSON, ColumnElement, Connection, Table, Text, cast, func, literal, select

from service.api.accounts.access import Caller
from service.api.accounts.tokens import User
from service.api.context import Server
from service.api.jobs.views import view
from workers.outcome import UNFINISHED
from workers.store.history import Record
from workers.store.tables import IS_COMPILE, jobs

PageSize = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[int | None, Query(ge=0, lt=1 << 31, description="The previous page's `next_cursor`.")]
_PAGE_BYTES = 2 << 20


def new_id() -> str:
    return secrets.token_hex(12)


def visible(user: User, table: Table) -> ColumnElement[bool]:
    return user.sees(table) & IS_COMPILE if table is jobs else user.sees(table)


def find(db: Connection, user: User, table: Table, wanted: str, keep: bool = False) -> Record:
    """With `keep`, nobody can delete the row until this transaction ends."""
    query = select(table).where(table.c.id == wanted, visible(user, table))
    if keep:
        query = query.with_for_update(read=True, key_share=True)
    if re.fullmatch("[0-9a-f]+", wanted) and (row := db.execute(query).first()):
        return row
    noun = table.name.removesuffix("s")
    raise HTTPException(404, f'You have no {noun} "{wanted[:100]}". It may have been deleted, or have expired.')


def find_job(job_id: str, server: Server, user: Caller) -> Record:
    with server.engine.connect() as db:
        return find(db, user, jobs, job_id)


FoundJob = Annotated[Record, Depends(find_job)]


def require_success(job: Record) -> None:
    if job.status in UNFINISHED:
        raise HTTPException(409, f"The job is still {job.status}. To wait for it, get it with ?wait=SECONDS.")
    if job.status != "succeeded":
        cause = f"failed: {error.message}" if (error := view(job._asdict()).error) else "was cancelled."
        raise HTTPException(409, f"There is no result, because the job {cause}")


def page(
    db: Connection, request: Request, table: Table, which: ColumnElement[bool], limit: int, cursor: int | None
) -> tuple[Sequence[Record], dict[str, Any]]:
    """Rows, newest first, and the fields of `Page`. Any page costs the same, however many rows there are.

    It is cut short if its rows hold much JSON.
    """
    documents = [column for column in table.c if isinstance(column.type, JSON)]
    weight = sum((func.coalesce(func.length(cast(column, Text)), 0) for column in documents), literal(0))
    query = select(table.c.number, weight).where(which).order_by(table.c.number.desc()).limit(limit + 1)
    found = db.execute(query if cursor is None else query.where(table.c.number < cursor)).all()
    totals = accumulate((size for _, size in found), initial=0)
    numbers = [row.number for row, before in zip(found[:limit], totals, strict=False) if before < _PAGE_BYTES]
    rows = db.execute(select(table).where(which, table.c.number.in_(numbers)).order_by(table.c.number.desc())).all()
    if len(numbers) == len(found):
        return rows, {"next_cursor": None, "next": None}
    last = numbers[-1]
    url = request.url.include_query_params(cursor=last)
    return rows, {"next_cursor": last, "next": f"{url.path}?{url.query}"}
