"""Events, and their queue for each notifier. Both start empty, so that no history is sent."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("submission_id", sa.Text()),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name="fk_events_submission_id"
        ),
    )
    op.create_table(
        "notifiers",
        sa.Column("id", sa.Integer()),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("busy_until", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="pk_notifiers"),
        sa.UniqueConstraint("key", name="uq_notifiers_key"),
    )
    op.create_table(
        "unsent_events",
        sa.Column("notifier_id", sa.Integer()),
        sa.Column("event_id", sa.Integer()),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("notifier_id", "event_id", name="pk_unsent_events"),
        sa.ForeignKeyConstraint(
            ["notifier_id"], ["notifiers.id"], name="fk_unsent_events_notifier_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["event_id"], ["events.id"], name="fk_unsent_events_event_id"),
    )
