"""The database's tables. A change here needs a migration. Times are Unix seconds by the database's clock."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

metadata = MetaData()


def _required(name: str, *kind: Any, **options: Any) -> Column[Any]:
    return Column(name, *kind, nullable=False, **options)


users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    _required("last_turn_at", Double, default=0),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, unique=True),  # Null once revoked.
    _required("admin", Boolean),
    _required("created_at", Double),
)

files = Table(
    "files",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("size", BigInteger),
    _required("pins", Integer),  # Writers that have yet to record a reference to it.
    _required("pinned_at", Double),
)

models = Table(
    "models",
    metadata,
    Column("number", Integer, primary_key=True),
    _required("id", Text, unique=True),
    _required("owner", Text),
    _required("name", Text),
    _required("digest", Text, ForeignKey("files.digest"), index=True),
    _required("size", BigInteger),
    _required("standalone", Boolean),  # Uploaded by itself, so it outlives its jobs.
    Column("summary", JSON(none_as_null=True)),
    Column("compiler", Text),  # The build that made the summary.
    _required("created_at", Double),
    _required("used_at", Double),
    UniqueConstraint("owner", "digest", "name", name="uq_models_content"),
    Index("ix_models_owner", "owner", "number"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    _required("id", Text, unique=True),
    _required("owner", Text),
    _required("model_id", Text, ForeignKey("models.id"), index=True),
    _required("model_name", Text),
    _required("options", JSON),
    _required("calibration_files", Integer, default=0),
    _required("has_quant_scheme", Boolean, default=False),
    _required("content_key", Text, index=True),
    Column("idempotency_key", Text),
    _required("status", Text, default="queued"),
    Column("stage", Text),
    _required("progress", Double, default=0),
    _required("revision", Integer, default=0),  # The number of its latest event.
    _required("cached", Boolean, default=False),
    Column("error", JSON(none_as_null=True)),
    Column("compiler", Text),  # The build that made the result.
    _required("made_quant_scheme", Boolean, default=False),
    _required("size", BigInteger, default=0),
    _required("attempts", Integer, default=0),
    _required("crashes", Integer, default=0),
    _required("lost_leases", Integer, default=0),
    Column("lease_ends_at", Double),
    _required("created_at", Double),
    Column("started_at", Double),
    Column("finished_at", Double, index=True),
    _required("search_name", Text, server_default=""),  # The model's name, case-folded.
    _required("digests", JSON, server_default="{}"),  # Of what it was given, by role.
    _required("evaluation_files", Integer, server_default="0"),
    Column("original", Text, index=True),  # The job that it compiles again, until that one is removed.
    Column("verdict", Text),
    Column("latency_ms", Double),
    _required("task", Text, server_default="compile"),  # Or `answer`: a question about the job `original`.
    Column("request_digest", Text),  # Tells a retry from another request with the same idempotency key.
    _required("expected_mb", Integer, server_default="1024"),
    _required("is_large", Boolean, server_default=false()),
    UniqueConstraint("owner", "idempotency_key", name="uq_jobs_idempotency"),
    Index("ix_jobs_owner", "owner", "number", "size"),
    Index("ix_jobs_status", "status", "number"),
    Index("ix_jobs_owner_status", "owner", "status", "number"),
    # Identical jobs never run at once, however workers race.
    Index(
        "uq_jobs_running",
        "content_key",
        unique=True,
        sqlite_where=text("status = 'running'"),
        postgresql_where=text("status = 'running'"),
    ),
)

IS_COMPILE = jobs.c.task == "compile"

job_files = Table(
    "job_files",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("role", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    _required("name", Text),
    _required("digest", Text, ForeignKey("files.digest"), index=True),
    _required("size", BigInteger),
)

events = Table(
    "events",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("revision", Integer, primary_key=True),
    _required("at", Double),
    _required("status", Text),
    Column("stage", Text),
    _required("progress", Double),
    Column("note", Text),
)

deliveries = Table(  # Webhooks that are owed.
    "deliveries",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("address", Text, primary_key=True),  # The hash of a URL, which may hold a secret.
    _required("tries", Integer, default=0),
    _required("due_at", Double, default=0),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    _required("slots", Integer),  # 0 while it cannot reach the storage.
    _required("expires_at", Double),
)
