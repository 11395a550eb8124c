"""One table for the results of all stages that have none of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "results",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.submission_id"), primary_key=True),
        sa.Column("stage", sa.Text(), primary_key=True),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("value", sa.JSON(), nullable=True),
    )
