"""The record as users see it: plain JSON values, with null for whatever is unknown."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from modelyard.db import tables
from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.submissions.figures import Record
from modelyard.submissions.locations import is_hub_repo
from modelyard.submissions.schema import Submission
from modelyard.submissions.status import NotFound

FIELDS = (
    *("submission_id", "developer_uid", "model_name", "model_group", "model_repo", "revision"),
    *("status", "status_reason", "timestamp", "submission_type", "quantization", "calibration", "targets"),
    *("endpoint", "model_architecture", "model_num_parameters", "model_size"),
    *("generation_params", "formatter", "reward_model", "best_of", "max_input_tokens", "max_output_tokens"),
    *("gpu_counts", "latencies", "throughput_3p7s", "throughput_at_target"),
    *("family_friendly_score", "family_friendly_standard_error"),
    *("num_battles", "num_wins", "win_ratio", "celo_rating", "celo_low", "celo_high"),
)
"""Also the columns of the view `submission_results`."""

_MAX_FLAGGED = 100
_SUMMARY = sa.select(*(submissions.c[name] for name in FIELDS))


def list_records(
    database: Database, *, limit: int | None = None, offset: int = 0, status: str | None = None
) -> list[Record]:
    """Newest first, without the lists that `get_record` adds."""
    query = _SUMMARY.where(submissions.c.status == status) if status else _SUMMARY
    query = query.order_by(submissions.c.timestamp.desc(), submissions.c.submission_id)
    with database.read() as connection:
        return [_plain(row) for row in connection.execute(query.limit(limit).offset(offset))]


def count_records(database: Database, *, status: str | None = None) -> int:
    query = sa.select(sa.func.count()).select_from(submissions)
    with database.read() as connection:
        return connection.execute(
            query.where(submissions.c.status == status) if status else query
        ).scalar_one()


def get_record(database: Database, submission_id: str) -> Record:
    with database.read() as connection:
        row = connection.execute(_SUMMARY.where(submissions.c.submission_id == submission_id)).first()
        if row is None:
            raise NotFound(submission_id)

        def rows(table: sa.Table, order: str) -> list[sa.Row[Any]]:
            query = table.select().where(table.c.submission_id == submission_id).order_by(table.c[order])
            return list(connection.execute(query))

        artifacts = {each.target: each for each in rows(tables.artifact_references, "target")}
        return _plain(row) | {
            "artifacts": [_detail(artifacts[target]) for target in row.targets],
            "stages": [
                _detail(each) | {"seconds": _seconds(each)} for each in rows(tables.stages, "started_at")
            ],
            "stress_rounds": [_detail(each) for each in rows(tables.stress_rounds, "id")],
            "profiles": [_detail(each) for each in rows(tables.profiles, "id")],
            "safety_scores": [
                _detail(each) | {"flagged_replies": _flagged(connection, each.id)}
                for each in rows(tables.safety_scores, "updated_at")
            ],
            "protections": [_detail(each) for each in rows(tables.protections, "holder")],
            "status_history": [_detail(each) for each in rows(tables.status_history, "id")],
        }


def as_submitted(record: Record) -> dict[str, Any]:
    """What submits the same again."""
    given = {name: record[name] for name in Submission.model_fields}
    if not is_hub_repo(record["model_repo"]):
        del given["revision"]  # A folder or prefix has no history, so it is taken as it is now.
    return given


def _flagged(connection: sa.Connection, score_id: int) -> list[Any]:
    verdicts = tables.safety_verdicts.c
    query = sa.select(verdicts.verdict).where(verdicts.score_id == score_id, verdicts.flagged)
    return list(connection.scalars(query.order_by(verdicts.sample).limit(_MAX_FLAGGED)))


def _seconds(stage: sa.Row[Any]) -> float | None:
    return round((stage.ended_at - stage.started_at).total_seconds(), 3) if stage.ended_at else None


def _plain(row: sa.Row[Any]) -> Record:
    return {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in row._asdict().items()
    }


def _detail(row: sa.Row[Any]) -> Record:
    """A row of one of the record's lists, with its stored result spread out in it."""
    values = {name: value for name, value in _plain(row).items() if name not in ("id", "submission_id")}
    result = values.pop("result", None) or {}
    return values | result
