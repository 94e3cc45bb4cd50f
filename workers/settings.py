"""A server's settings, from `KPUFORGE_*` environment variables."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from workers.errors import SetupError
from workers.limits import MB, Limits


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory_mb() -> int:
    """Three quarters of the machine's, or of its container's."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total * 3 // 4 // MB


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="KPUFORGE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    data_dir: Path = Path(".kpuforge")
    database_url: str | None = None
    broker_url: str | None = None
    storage_url: str | None = None
    cost_server_url: str | None = None
    cors_origins: str = ""
    webhook_urls: str = ""
    webhook_secret: SecretStr = SecretStr("")
    concurrency: int = Field(default_factory=lambda: min(4, usable_cores()), ge=0)
    memory_mb: int = Field(default_factory=usable_memory_mb, gt=0)
    lease_seconds: float = Field(20, gt=0)
    shutdown_seconds: float = Field(10, ge=0)
    log_format: Literal["auto", "json", "text"] = "auto"

    @property
    def limits(self) -> Limits:
        return Limits.model_validate(self.model_dump())

    @property
    def has_redis(self) -> bool:
        return self.broker_url not in (None, "filesystem://")

    @property
    def allowed_origins(self) -> list[str]:
        return [origin.rstrip("/") for origin in self.cors_origins.replace(",", " ").split()]

    def folder(self, name: str) -> Path:
        """A folder of the data directory, which is made if need be."""
        folder = self.data_dir.expanduser().absolute() / name
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise SetupError(f'Cannot use "{self.data_dir}" as the data directory: {error.strerror}.') from None
        return folder


def load_settings(**flags: Any) -> Settings:
    """The environment's settings, overridden by the flags that are not None."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problems = (f"KPUFORGE_{str(problem['loc'][0]).upper()}: {problem['msg']}." for problem in error.errors())
        raise SetupError("\n".join(problems)) from None
