"""Access tokens. A token's name is its user's name; only its hash is stored."""

from __future__ import annotations

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Engine, Table, exists, select, true, update

from workers.errors import SetupError
from workers.settings import load_settings
from workers.store.database import Now, open_database, upsert
from workers.store.tables import tokens


@dataclass(frozen=True)
class User:
    name: str
    admin: bool
    digest: str | None = None
    """Of the token that they came with."""

    def sees(self, table: Table) -> ColumnElement[bool]:
        return true() if self.admin else table.c.owner == self.name


LOCAL_USER = User("(local)", admin=True)
"""Whoever uses a server that has no tokens. No token can have this name."""


@dataclass(frozen=True)
class TokenInfo:
    name: str
    admin: bool
    created_at: datetime


def create_token(name: str, admin: bool = False, data_dir: Path | None = None) -> str:
    """The new token, which cannot be shown again. Raises SetupError."""
    if not re.fullmatch(r"\w[\w.@+ -]{0,63}", name):
        raise SetupError(f"{name!r} cannot name a token: use up to 64 letters, digits, spaces and . @ + - _")
    token = f"kpf_{secrets.token_urlsafe(32)}"
    values = {"digest": _digest(token), "admin": admin, "created_at": Now()}
    with _database(data_dir).begin() as db:
        new = upsert(db, tokens).values(name=name, **values)
        reissue = new.on_conflict_do_update(index_elements=["name"], set_=values, where=tokens.c.digest.is_(None))
        if not db.scalar(reissue.returning(tokens.c.name)):
            raise SetupError(f'"{name}" already has a token. To replace it, revoke it first; the jobs stay.')
    return token


def list_tokens(data_dir: Path | None = None) -> list[TokenInfo]:
    with _database(data_dir).connect() as db:
        rows = db.execute(select(tokens).where(tokens.c.digest.is_not(None)).order_by(tokens.c.name))
        return [TokenInfo(row.name, row.admin, datetime.fromtimestamp(row.created_at, UTC)) for row in rows]


def revoke_token(name: str, data_dir: Path | None = None) -> None:
    """Raises SetupError. The row stays, so that revoking the last token does not throw the server open."""
    with _database(data_dir).begin() as db:
        live = (tokens.c.name == name) & tokens.c.digest.is_not(None)
        if not db.execute(update(tokens).where(live).values(digest=None)).rowcount:
            raise SetupError(f'There is no token named "{name}". `kpuforge token list` shows them.')


def token_required(db: Connection) -> bool:
    return bool(db.scalar(select(exists().select_from(tokens))))


def identify(db: Connection, token: str | None) -> User | None:
    if token and (
        row := db.execute(
            select(tokens.c.name, tokens.c.admin, tokens.c.digest).where(tokens.c.digest == _digest(token))
        ).first()
    ):
        return User(*row)
    return None if token_required(db) else LOCAL_USER


def shut_out(db: Connection, users: set[User]) -> set[User]:
    """Those who were let in, but would not be now."""
    live = set(db.scalars(select(tokens.c.digest).where(tokens.c.digest.in_([user.digest for user in users]))))
    return {user for user in users if (token_required(db) if user is LOCAL_USER else user.digest not in live)}


def _digest(token: str) -> str:
    # 256 random bits need no salt and no slow hash.
    return hashlib.sha256(token.encode()).hexdigest()


def _database(data_dir: Path | None) -> Engine:
    return open_database(load_settings(data_dir=data_dir))
