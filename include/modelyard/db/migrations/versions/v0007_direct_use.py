"""What the lifecycle remembers between passes: a service's request counters, and a warning that it has sent."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("last_request_at", sa.DateTime(timezone=True)))
    op.add_column("submissions", sa.Column("request_counts", sa.JSON()))
    op.add_column("submissions", sa.Column("notified_shortfall", sa.Text()))
