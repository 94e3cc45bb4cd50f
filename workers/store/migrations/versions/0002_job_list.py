"""What the job list shows and searches by."""

import hashlib
import unicodedata
from itertools import groupby

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Columns are only ever added in place. To rebuild a table, SQLite drops it, and with it the rows that refer to it.
    op.add_column("jobs", sa.Column("search_name", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("digests", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("evaluation_files", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("original", sa.Text()))
    op.add_column("jobs", sa.Column("verdict", sa.Text()))
    op.add_column("jobs", sa.Column("latency_ms", sa.Double()))
    op.add_column("jobs", sa.Column("task", sa.Text(), nullable=False, server_default="compile"))
    op.create_index("ix_jobs_original", "jobs", ["original"])

    db = op.get_bind()
    jobs = sa.table("jobs", sa.column("id"), sa.column("search_name"), sa.column("digests", sa.JSON()))
    listed = sa.text("SELECT jobs.id, model_name, digest FROM jobs JOIN models ON models.id = model_id")
    given = sa.text(
        "SELECT role, digest FROM job_files WHERE job_id = :id AND role IN ('calibration', 'scheme') "
        "ORDER BY role, position"
    )
    for job_id, name, model in db.execute(listed).all():
        digests = {"model": model}
        for role, rows in groupby(db.execute(given, {"id": job_id}).all(), lambda row: row.role):
            each = [row.digest for row in rows]
            digests[role] = each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()
        search_name = unicodedata.normalize("NFKC", name).casefold()
        db.execute(jobs.update().where(jobs.c.id == job_id).values(search_name=search_name, digests=digests))
