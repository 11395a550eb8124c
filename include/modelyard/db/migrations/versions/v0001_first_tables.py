"""The first tables, and the view that reports read."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

RESULTS = """
    CREATE VIEW submission_results AS SELECT
        submission_id, developer_uid, model_name, model_group, model_repo, revision, status,
        status_reason, timestamp, submission_type, quantization, calibration, targets, endpoint,
        model_architecture, model_num_parameters, model_size, generation_params, formatter,
        reward_model, best_of, max_input_tokens, max_output_tokens, gpu_counts, latencies,
        throughput_3p7s, throughput_at_target, family_friendly_score,
        family_friendly_standard_error, num_battles, num_wins, win_ratio, celo_rating, celo_low,
        celo_high
    FROM submissions
"""


def upgrade() -> None:
    op.create_table(
        "ab_tests",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("submissions", sa.JSON(), nullable=False),
        sa.Column("hours", sa.Float(), nullable=False),
        sa.Column("deactivate", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_ab_tests")),
        sa.UniqueConstraint("name", name=op.f("uq_ab_tests_name")),
    )
    op.create_table(
        "battle_imports",
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("battles", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name=op.f("pk_battle_imports")),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_installation")),
    )
    op.create_table(
        "submissions",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("service_name", sa.Text(), nullable=False),
        sa.Column("intake_key", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("timestamp", sa.DateTime(timezone=True), nullable=False),
        sa.Column("submission_type", sa.Text(), nullable=False),
        sa.Column("developer_uid", sa.Text(), nullable=True),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("model_group", sa.Text(), nullable=False),
        sa.Column("model_repo", sa.Text(), nullable=False),
        sa.Column("quantization", sa.Text(), nullable=False),
        sa.Column("calibration", sa.Text(), nullable=True),
        sa.Column("targets", sa.JSON(), nullable=False),
        sa.Column("generation_params", sa.JSON(), nullable=False),
        sa.Column("formatter", sa.JSON(), nullable=False),
        sa.Column("reward_model", sa.Text(), nullable=False),
        sa.Column("best_of", sa.Integer(), nullable=False),
        sa.Column("max_input_tokens", sa.Integer(), nullable=False),
        sa.Column("max_output_tokens", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("model_architecture", sa.Text(), nullable=False),
        sa.Column("model_num_parameters", sa.BigInteger(), nullable=False),
        sa.Column("model_size", sa.Text(), nullable=False),
        sa.Column("pins", sa.JSON(), nullable=False),
        sa.Column("shape", sa.JSON(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("status_reason", sa.Text(), nullable=False),
        sa.Column("status_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=True),
        sa.Column("gpu_counts", sa.JSON(), nullable=True),
        sa.Column("latencies", sa.JSON(), nullable=True),
        sa.Column("throughput_3p7s", sa.Float(), nullable=True),
        sa.Column("throughput_at_target", sa.Float(), nullable=True),
        sa.Column("family_friendly_score", sa.Float(), nullable=True),
        sa.Column("family_friendly_standard_error", sa.Float(), nullable=True),
        sa.Column("num_battles", sa.Integer(), server_default="0", nullable=False),
        sa.Column("num_wins", sa.Integer(), server_default="0", nullable=False),
        sa.Column("win_ratio", sa.Float(), nullable=True),
        sa.Column("celo_rating", sa.Float(), nullable=True),
        sa.Column("celo_low", sa.Float(), nullable=True),
        sa.Column("celo_high", sa.Float(), nullable=True),
        sa.Column("rating_group", sa.Integer(), nullable=True),
        sa.Column("rated_battles", sa.Integer(), server_default="0", nullable=False),
        sa.Column("num_model_labelled", sa.Integer(), server_default="0", nullable=False),
        sa.Column("last_battle_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_chat_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("gpus_asked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("gpus_granted_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("submission_id", name=op.f("pk_submissions")),
        sa.UniqueConstraint("intake_key", name=op.f("uq_submissions_intake_key")),
        sa.UniqueConstraint("service_name", name=op.f("uq_submissions_service_name")),
    )
    op.create_index(op.f("ix_submissions_model_repo"), "submissions", ["model_repo"], unique=False)
    op.create_index(op.f("ix_submissions_status"), "submissions", ["status"], unique=False)
    op.create_table(
        "artifact_references",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("uri", sa.Text(), nullable=False),
        sa.Column("scheme", sa.Text(), nullable=False),
        sa.Column("weight_bytes", sa.BigInteger(), nullable=False),
        sa.Column("gpu_count", sa.Integer(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=True),
        sa.Column("weight_error", sa.JSON(), nullable=True),
        sa.Column("quality", sa.JSON(), nullable=True),
        sa.Column("ready_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("released_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"],
            ["submissions.submission_id"],
            name=op.f("fk_artifact_references_submission_id"),
        ),
        sa.PrimaryKeyConstraint("submission_id", "target", name=op.f("pk_artifact_references")),
    )
    op.create_index(op.f("ix_artifact_references_uri"), "artifact_references", ["uri"], unique=False)
    op.create_table(
        "battles",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("model_a", sa.Text(), nullable=False),
        sa.Column("model_b", sa.Text(), nullable=False),
        sa.Column("winner", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("judge", sa.Text(), nullable=True),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["model_a"], ["submissions.submission_id"], name=op.f("fk_battles_model_a")),
        sa.ForeignKeyConstraint(["model_b"], ["submissions.submission_id"], name=op.f("fk_battles_model_b")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_battles")),
        sa.UniqueConstraint("key", name=op.f("uq_battles_key")),
    )
    op.create_table(
        "names",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("previous_id", sa.Text(), nullable=True),
        sa.Column("rolled_back", sa.Boolean(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["previous_id"], ["submissions.submission_id"], name=op.f("fk_names_previous_id")
        ),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_names_submission_id")
        ),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_names")),
    )
    op.create_table(
        "open_pairs",
        sa.Column("battle_id", sa.Text(), nullable=False),
        sa.Column("model_a", sa.Text(), nullable=False),
        sa.Column("model_b", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["model_a"], ["submissions.submission_id"], name=op.f("fk_open_pairs_model_a")
        ),
        sa.ForeignKeyConstraint(
            ["model_b"], ["submissions.submission_id"], name=op.f("fk_open_pairs_model_b")
        ),
        sa.PrimaryKeyConstraint("battle_id", name=op.f("pk_open_pairs")),
    )
    op.create_index(op.f("ix_open_pairs_at"), "open_pairs", ["at"], unique=False)
    op.create_table(
        "profiles",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("completed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("engine", sa.Text(), nullable=True),
        sa.Column("gpu_counts", sa.JSON(), nullable=False),
        sa.Column("levels", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("cost_per_1000_requests", sa.Float(), nullable=True),
        sa.Column("comparison", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_profiles_submission_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_profiles")),
        sa.UniqueConstraint(
            "submission_id", "target", "dag_id", "run_id", name=op.f("uq_profiles_submission_id")
        ),
    )
    op.create_table(
        "protections",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_protections_submission_id")
        ),
        sa.PrimaryKeyConstraint("submission_id", "holder", name=op.f("pk_protections")),
    )
    op.create_table(
        "safety_scores",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("classifier", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_safety_scores_submission_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_safety_scores")),
        sa.UniqueConstraint("submission_id", "basis", name=op.f("uq_safety_scores_submission_id")),
    )
    op.create_table(
        "scorer_uses",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("service_name", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_scorer_uses_submission_id")
        ),
        sa.PrimaryKeyConstraint("submission_id", "purpose", name=op.f("pk_scorer_uses")),
    )
    op.create_index(op.f("ix_scorer_uses_service_name"), "scorer_uses", ["service_name"], unique=False)
    op.create_table(
        "stages",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_stages_submission_id")
        ),
        sa.PrimaryKeyConstraint(
            "submission_id", "dag_id", "run_id", "stage", "attempt", name=op.f("pk_stages")
        ),
    )
    op.create_table(
        "status_history",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_status_history_submission_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_status_history")),
    )
    op.create_index(
        op.f("ix_status_history_submission_id"), "status_history", ["submission_id"], unique=False
    )
    op.create_table(
        "stress_rounds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.submission_id"], name=op.f("fk_stress_rounds_submission_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_stress_rounds")),
    )
    op.create_index(op.f("ix_stress_rounds_submission_id"), "stress_rounds", ["submission_id"], unique=False)
    op.create_table(
        "safety_verdicts",
        sa.Column("score_id", sa.Integer(), nullable=False),
        sa.Column("sample", sa.Integer(), nullable=False),
        sa.Column("flagged", sa.Boolean(), nullable=False),
        sa.Column("verdict", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["score_id"], ["safety_scores.id"], name=op.f("fk_safety_verdicts_score_id")),
        sa.PrimaryKeyConstraint("score_id", "sample", name=op.f("pk_safety_verdicts")),
    )
    op.execute(RESULTS)
    op.execute(sa.text("INSERT INTO installation VALUES (:id)").bindparams(id=secrets.token_hex(8)))
