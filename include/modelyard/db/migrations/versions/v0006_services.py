"""Make each service a row, with rows for who uses it."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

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
        celo_high
    FROM submissions
"""

submissions = sa.table(
    "submissions",
    *map(sa.column, ("submission_id", "service_name", "status", "endpoint", "dag_id", "run_id")),
    *map(sa.column, ("max_input_tokens", "max_output_tokens")),
    *(sa.column(name, sa.JSON) for name in ("targets", "pins")),
)
references = sa.table(
    "artifact_references", *map(sa.column, ("submission_id", "target", "uri", "weight_bytes", "gpu_count"))
)
scorer_uses = sa.table("scorer_uses", *map(sa.column, ("submission_id", "purpose", "service_name", "url")))


def upgrade() -> None:
    services = op.create_table(
        "services",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("url", sa.Text()),
    )
    uses = op.create_table(
        "service_uses",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("service_name", sa.Text(), sa.ForeignKey("services.name"), nullable=False, index=True),
        sa.Column(
            "submission_id", sa.Text(), sa.ForeignKey("submissions.submission_id"), nullable=False, index=True
        ),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "deletions",
        sa.Column("token", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=False),
    )
    _copy_services(op.get_bind(), services, uses)
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW submission_results")
        op.execute(f"CREATE {RESULTS}")
    else:  # Replaced, so that a team's grants and views on it stay.
        op.execute(f"CREATE OR REPLACE {RESULTS}")
    op.drop_table("scorer_uses")
    op.execute("ALTER TABLE submissions DROP COLUMN endpoint")
    op.add_column("submissions", sa.Column("claimed_at", sa.DateTime(timezone=True)))


def _copy_services(connection: sa.Connection, services: sa.Table, uses: sa.Table) -> None:
    owner = {"installation": connection.scalar(sa.text("SELECT id FROM installation"))}
    has_service = submissions.c.status.in_(["deployed", "protected"]) | submissions.c.endpoint.is_not(None)
    copied = set()
    for row in connection.execute(submissions.select().where(has_service)).all():
        artifact = references.select().filter_by(submission_id=row.submission_id, target=row.targets[0])
        found = {"model": (_model_spec(row, connection.execute(artifact).one(), owner), row.endpoint)}
        reward = scorer_uses.select().filter_by(submission_id=row.submission_id, purpose="reward")
        if use := connection.execute(reward).first():
            found["reward"] = _reward_spec(use.service_name, row.pins["reward"], owner), use.url
        for purpose, (spec, url) in found.items():
            if (name := spec["name"]) not in copied:
                connection.execute(services.insert().values(name=name, spec=spec, url=url))
                copied.add(name)
            user = {"submission_id": row.submission_id, "dag_id": row.dag_id, "run_id": row.run_id}
            connection.execute(uses.insert().values(service_name=name, purpose=purpose, **user))


def _model_spec(row: sa.Row[Any], artifact: sa.Row[Any], owner: dict[str, str]) -> dict[str, Any]:
    return {
        "name": row.service_name,
        "role": "live",
        "owner": owner | {"submission_id": row.submission_id},
        "target": artifact.target,
        "model": artifact.uri,
        "context_length": row.max_input_tokens + row.max_output_tokens,
        "num_parameters": row.pins["num_parameters"],
        "weight_bytes": artifact.weight_bytes,
        "gpu_count": artifact.gpu_count,
    }


def _reward_spec(name: str, scorer: dict[str, Any], owner: dict[str, str]) -> dict[str, Any]:
    """Its pool was not stored. An empty target stands for the one that the settings give reward models."""
    place = {"target": "", "gpu_count": 1}
    return scorer | place | {"name": name, "role": "scorer", "owner": owner, "task": "classify"}
