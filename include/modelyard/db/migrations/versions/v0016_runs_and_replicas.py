"""The run that took a submission in, when its work was last called off, and the replicas that its pool gave it."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("intake_run_id", sa.Text()))
    op.add_column("submissions", sa.Column("called_off_at", sa.DateTime(timezone=True)))
    op.add_column("submissions", sa.Column("default_replicas", sa.Integer()))
