"""Evaluations on a team's own cases, forced promotions and the scores of public benchmarks."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

RESULTS = """
    VIEW submission_results AS SELECT
        submission_id, developer_uid, model_name, model_group, model_repo, revision, status,
        status_reason, timestamp, submission_type, quantization, calibration, targets,
        (
            SELECT url FROM services JOIN service_uses ON service_uses.service_name = services.name
            WHERE service_uses.submission_id = submissions.submission_id
                AND purpose = 'model' AND ended_at IS NULL
        ) AS endpoint,
        model_architecture, model_num_parameters, model_size, generation_params, formatter,
        reward_model, best_of, max_input_tokens, max_output_tokens, gpu_counts, latencies,
        throughput_3p7s, throughput_at_target, family_friendly_score,
        family_friendly_standard_error, num_battles, num_wins, win_ratio, celo_rating, celo_low,
        celo_high, evaluation_pass_rate, evaluation_set_version, benchmark_scores
    FROM submissions
"""


def upgrade() -> None:
    op.create_table(
        "evaluations",
        sa.Column("id", sa.Integer(), primary_key=True),
        _of_submission(),
        sa.Column("set_version", sa.Text(), nullable=False),
        sa.Column("judge", sa.Text()),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.Column("cases", sa.JSON(), nullable=False),
    )
    op.create_table(
        "forced_promotions",
        sa.Column("id", sa.Integer(), primary_key=True),
        _of_submission(),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column("submissions", sa.Column("evaluation_pass_rate", sa.Float()))
    op.add_column("submissions", sa.Column("evaluation_set_version", sa.Text()))
    op.add_column("submissions", sa.Column("benchmark_scores", sa.JSON()))
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW submission_results")
        op.execute(f"CREATE {RESULTS}")
    else:  # Replaced, so that a team's grants and views on it stay.
        op.execute(f"CREATE OR REPLACE {RESULTS}")


def _of_submission() -> sa.Column[str]:
    return sa.Column(
        "submission_id", sa.Text(), sa.ForeignKey("submissions.submission_id"), nullable=False, index=True
    )
