"""Curves as rows, the latency of each stored throughput, indexes for long lists, and no standard error of 0."""

import itertools
from typing import Any

import sqlalchemy as sa
from alembic import op

from modelyard.db.migrations.versions.v0013_shared_serving import RESULTS as EARLIER_RESULTS
from modelyard.db.migrations.views import replace_results

revision = "0017"
down_revision = "0016"

RESULTS = EARLIER_RESULTS.replace("AS served_model", "AS served_model, latency_target")

_SUBMISSIONS = sa.table(
    "submissions",
    sa.column("submission_id"),
    sa.column("latency_target"),
    sa.column("thumbs_up_ratio_se"),
    sa.column("targets", sa.JSON()),
    sa.column("feedback_sums", sa.JSON()),
)
_PROFILES = sa.table(
    "profiles", *map(sa.column, ("submission_id", "target", "completed_at")), sa.column("result", sa.JSON())
)
_BATCH = 500


def upgrade() -> None:
    op.add_column("submissions", sa.Column("latency_target", sa.Float()))
    points = op.create_table(
        "curve_points",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.submission_id"), primary_key=True),
        sa.Column("batch_size", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("latency", sa.Float(), nullable=False),
        sa.Column("throughput", sa.Float()),
        sa.Column("next_batch_size", sa.Integer()),
        sa.Column("next_latency", sa.Float()),
        sqlite_with_rowid=False,
    )
    copy_curves(op.get_bind(), points)
    correct_standard_errors(op.get_bind())
    op.create_index("ix_submissions_newest", "submissions", ["timestamp", "submission_id"])
    op.create_index(
        "ix_submissions_newest_by_status", "submissions", ["status", "timestamp", "submission_id"]
    )
    standings = ["celo_rating", "submission_id", "rating_group", "latency_target", "throughput_at_target"]
    op.create_index("ix_submissions_standings", "submissions", standings)
    unrated = sa.text("num_battles > rated_battles")
    op.create_index(
        "ix_submissions_unrated",
        "submissions",
        ["num_battles", "rated_battles"],
        sqlite_where=unrated,
        postgresql_where=unrated,
    )
    replace_results(RESULTS)


def copy_curves(connection: sa.Connection, points: sa.Table) -> None:
    """Of the newest complete profile on each submission's first target."""
    first_targets = {
        submission_id: targets[0]
        for submission_id, targets in connection.execute(
            sa.select(*_SUBMISSIONS.c["submission_id", "targets"])
        )
        if targets
    }
    ids = list(first_targets)
    for start in range(0, len(ids), _BATCH):
        query = _PROFILES.select().where(
            _PROFILES.c.submission_id.in_(ids[start : start + _BATCH]), _PROFILES.c.completed_at.is_not(None)
        )
        newest = {
            row.submission_id: row.result
            for row in connection.execute(query.order_by(_PROFILES.c.completed_at))
            if row.target == first_targets[row.submission_id]
        }
        for submission_id, profile in newest.items():
            this = _SUBMISSIONS.update().filter_by(submission_id=submission_id)
            connection.execute(this.values(latency_target=profile["latency_target"]))
            if rows := _points(profile["latencies"]):
                connection.execute(points.insert().values(submission_id=submission_id), rows)


def _points(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    sustained = sorted(filter(_is_sustained, rows), key=lambda row: row["batch_size"])
    return [
        {
            "batch_size": row["batch_size"],
            "latency": row["latency_mean"],
            "throughput": row["throughput"],
            "next_batch_size": following and following["batch_size"],
            "next_latency": following and following["latency_mean"],
        }
        for row, following in itertools.zip_longest(sustained, sustained[1:])
    ]


def _is_sustained(row: dict[str, Any]) -> bool:
    sent = row["samples"] + row["errors"]
    return row["latency_mean"] is not None and row["errors"] <= 0.25 * sent + sent**0.5


def correct_standard_errors(connection: sa.Connection) -> None:
    query = sa.select(*_SUBMISSIONS.c["submission_id", "feedback_sums"]).filter_by(thumbs_up_ratio_se=0)
    for submission_id, sums in connection.execute(query).all():
        this = _SUBMISSIONS.update().filter_by(submission_id=submission_id)
        connection.execute(this.values(thumbs_up_ratio_se=1 / (1 + sums["n"] ** 2 / sums["nn"])))
