"""What gateways share: the version of the routes, keys and counts. And whether a model is unhealthy."""

import sqlalchemy as sa
from alembic import op

from modelyard.db.migrations.versions.v0008_evaluations import RESULTS as EARLIER_RESULTS

revision = "0009"
down_revision = "0008"

RESULTS = EARLIER_RESULTS.replace("benchmark_scores", "benchmark_scores, unhealthy_since, unhealthy_cause")


def upgrade() -> None:
    moment = sa.DateTime(timezone=True)
    route_version = op.create_table(
        "route_version",
        sa.Column("version", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("has_gateway", sa.Boolean(), nullable=False),
    )
    op.execute(route_version.insert().values(version=0, has_gateway=False))
    op.create_table(
        "gateway_keys",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("models", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.Boolean(), nullable=False),
        sa.Column("requests_per_minute", sa.Integer()),
        sa.Column("added_at", moment, nullable=False),
        sa.Column("expires_at", moment),
        sa.Column("revoked_at", moment),
    )
    op.create_table(
        "chat_counts",
        sa.Column("key_name", sa.Text(), primary_key=True),
        sa.Column("submission_id", sa.Text(), primary_key=True),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("last_used_at", moment, nullable=False),
    )
    op.create_table(
        "count_batches",
        sa.Column("writer", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("at", moment, nullable=False),
    )
    op.add_column("submissions", sa.Column("unhealthy_since", moment))
    op.add_column("submissions", sa.Column("unhealthy_cause", sa.Text()))
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW submission_results")
        op.execute(f"CREATE {RESULTS}")
    else:  # Replaced, so that a team's grants and views on it stay.
        op.execute(f"CREATE OR REPLACE {RESULTS}")
