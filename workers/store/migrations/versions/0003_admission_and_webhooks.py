"""What a job is expected to need, the request that made it, and the webhooks that it owes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("request_digest", sa.Text()))
    op.add_column("jobs", sa.Column("expected_mb", sa.Integer(), nullable=False, server_default="1024"))
    op.add_column("jobs", sa.Column("is_large", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "deliveries",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("address", sa.Text(), primary_key=True),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
