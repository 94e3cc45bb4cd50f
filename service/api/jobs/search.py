"""The filters of the job list."""

from __future__ import annotations

import re
import unicodedata
from datetime import UTC, datetime

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, and_, true

from service.schemas import Verdict
from workers.outcome import Status
from workers.store.tables import jobs

_TEXT = r"^[^\x00]*$"  # PostgreSQL's text cannot hold a NUL.


def folded(text: str) -> str:
    """The same in any letter case, and whether or not accents are characters of their own, as on a Mac."""
    return unicodedata.normalize("NFKC", text).casefold()


class JobQuery(BaseModel):
    q: str = Field(
        "",
        max_length=200,
        pattern=_TEXT,
        description="Part of the model's name, in any case; or the job's id, or 8 or more of its first characters.",
    )
    status: list[Status] = Field([], description="Any of these.")
    verdict: list[Verdict] = Field([], description="Any of these.")
    owner: str = Field("", pattern=_TEXT)
    model_id: str = Field("", pattern=_TEXT)
    original: str = Field("", pattern=_TEXT, description="A job's id: those that were compiled again from it.")
    created_after: datetime | None = Field(None, description="Inclusive. UTC, unless it says otherwise.")
    created_before: datetime | None = None
    limit: int = Field(50, ge=1, le=200)
    cursor: int | None = Field(None, ge=0, lt=1 << 31, description="The previous page's `next_cursor`.")

    def condition(self) -> ColumnElement[bool]:
        tests: list[ColumnElement[bool]] = []
        tests += [jobs.c[name].in_(values) for name in ("status", "verdict") if (values := getattr(self, name))]
        tests += [jobs.c[name] == value for name in ("owner", "model_id", "original") if (value := getattr(self, name))]
        if words := folded(self.q).strip():
            by_name = jobs.c.search_name.contains(words, autoescape=True)
            tests.append(by_name | jobs.c.id.startswith(words) if re.fullmatch("[0-9a-f]{8,}", words) else by_name)
        if self.created_after:
            tests.append(jobs.c.created_at >= _seconds(self.created_after))
        if self.created_before:
            tests.append(jobs.c.created_at < _seconds(self.created_before))
        return and_(true(), *tests)


def _seconds(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
