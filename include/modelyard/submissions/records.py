"""Read one record from the database."""

from typing import Any

import sqlalchemy as sa

from modelyard.costs.charges import Prices
from modelyard.costs.usage import usage_of
from modelyard.db import tables
from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.measure.evaluation import evaluations
from modelyard.measure.evaluation.results import standing_failure
from modelyard.measure.safety.minimum import why_withheld
from modelyard.services import uses
from modelyard.settings.schema import Settings
from modelyard.steps.settings import STAGE_PREFIX
from modelyard.submissions import results
from modelyard.submissions.latency import at_latency
from modelyard.submissions.record import Record, Results, Summary
from modelyard.submissions.status import NotFound

_MAX_FLAGGED = 100
_DERIVED = {
    "endpoint": tables.ENDPOINT,
    "served_model": tables.SERVED_MODEL,
    "display_name": submissions.c.model_name.label("display_name"),
}


def column_of(field: str) -> sa.ColumnElement[Any]:
    """What to select for a field of `Summary`."""
    return _DERIVED[field] if field in _DERIVED else submissions.c[field]


_SUMMARY = sa.select(*map(column_of, Summary.model_fields))
_UNRATED = (submissions.c.num_battles - submissions.c.rated_battles).label("unrated_battles")


def shown_record(
    database: Database, submission_id: str, settings: Settings, latency: float | None = None
) -> Record:
    """With what follows from today's settings, for a record that is shown or judged."""
    record = get_record(database, submission_id, settings.family_friendly.minimum, settings.prices)
    return at_latency(record, settings, latency)


def get_record(
    database: Database, submission_id: str, minimum: float | None = None, prices: Prices | None = None
) -> Record:
    with database.read() as connection:
        query = _SUMMARY.add_columns(*submissions.c["pins", "gpus_held_by", "rating_group"], _UNRATED)
        row = connection.execute(query.where(submissions.c.submission_id == submission_id)).first()
        if row is None:
            raise NotFound(submission_id)

        def rows(table: sa.Table, order: str) -> list[sa.Row[Any]]:
            query = table.select().where(table.c.submission_id == submission_id).order_by(table.c[order])
            return list(connection.execute(query))

        artifacts = {each.target: each for each in rows(tables.artifact_references, "target")}
        lists = {
            "artifacts": [_artifact(artifacts[target], row.pins) for target in row.targets],
            "service": _service(connection, submission_id),
            "stages": [
                _entry(each) | {"seconds": _seconds(each)} for each in rows(tables.stages, "started_at")
            ],
            "stress_rounds": [_entry(each) for each in rows(tables.stress_rounds, "id")],
            "profiles": [_entry(each) for each in rows(tables.profiles, "id")],
            "safety_scores": [
                _entry(each) | {"flagged_replies": _flagged(connection, each.id)}
                for each in rows(tables.safety_scores, "updated_at")
            ],
            "evaluations": evaluations.summaries(connection, submission_id),
            "forced_promotions": [_entry(each) for each in rows(tables.forced_promotions, "id")],
            "protections": [_entry(each) for each in rows(tables.protections, "holder")],
            "protection_history": [_entry(each) for each in rows(tables.protection_history, "id")],
            "name_history": _name_history(connection, submission_id),
            "status_history": [_entry(each) for each in rows(tables.status_history, "id")],
            "gpus_held_by": row.gpus_held_by or [],
        }
        usage = usage_of(connection, submission_id, row.timestamp, prices or {})
        record = Record.model_validate(
            _with_source(row._asdict()) | lists | usage | _results(connection, submission_id)
        )
        record.evaluation_failure = standing_failure(record.evaluations)
        if record.is_serving and minimum is not None:
            names = names_of(connection, submission_id)
            record.below_minimum = why_withheld(submission_id, record.family_friendly_score, minimum, names)
    return record


def _with_source(row: dict[str, Any]) -> dict[str, Any]:
    """The row, with what its pins say of the model's source in place of them."""
    pins = row.pop("pins") or {}
    source = {"notes": pins.get("notes", {})}
    source["source_quantization"] = (pins.get("source_quantization") or {}).get("format")
    return row | source | {"base_model": pins["base_repo"] if pins.get("base_was_named") else None}


def _artifact(row: sa.Row[Any], pins: dict[str, Any]) -> dict[str, Any]:
    copied = "decoded" if pins.get("base_revision") else "as_is"
    conversion = copied if row.scheme == "none" else "requantized"
    return _entry(row) | {"conversion": conversion if pins.get("source_quantization") else None}


def _service(connection: sa.Connection, submission_id: str) -> dict[str, Any] | None:
    if not (name := uses.model_service(connection, submission_id)):
        return None
    spec, users = uses.wanted_spec(connection, name), uses.users(connection, name)
    if not spec:
        return None
    return {
        "name": name,
        "replicas": spec.replicas,
        "shared_with": [user for user in users if user != submission_id],
    }


def _name_history(connection: sa.Connection, submission_id: str) -> list[dict[str, Any]]:
    columns = tables.name_history.c
    query = tables.name_history.select().where(
        (columns.to_id == submission_id) | (columns.from_id == submission_id)
    )
    return [row._asdict() for row in connection.execute(query.order_by(columns.id))]


def model_names(database: Database, submission_ids: list[str]) -> dict[str, str]:
    """By id."""
    query = sa.select(submissions.c.submission_id, submissions.c.model_name)
    rows = database.rows(query.where(submissions.c.submission_id.in_(submission_ids)))
    return {row.submission_id: row.model_name for row in rows}


def names_of(connection: sa.Connection, submission_id: str) -> list[str]:
    """The promoted names that point at it."""
    query = sa.select(tables.names.c.name).filter_by(submission_id=submission_id)
    return list(connection.scalars(query.order_by(tables.names.c.name)))


def _results(connection: sa.Connection, submission_id: str) -> dict[str, Any]:
    latest = results.latest(connection, submission_id)
    steps = {
        stage.removeprefix(STAGE_PREFIX): value
        for stage, value in latest.items()
        if stage.startswith(STAGE_PREFIX)
    }
    return {stage: latest[stage] for stage in Results.model_fields if stage in latest} | {"steps": steps}


def _flagged(connection: sa.Connection, score_id: int) -> list[Any]:
    verdicts = tables.safety_verdicts.c
    query = sa.select(verdicts.verdict).where(verdicts.score_id == score_id, verdicts.flagged)
    return list(connection.scalars(query.order_by(verdicts.sample).limit(_MAX_FLAGGED)))


def _seconds(stage: sa.Row[Any]) -> float | None:
    return round((stage.ended_at - stage.started_at).total_seconds(), 3) if stage.ended_at else None


def _entry(row: sa.Row[Any]) -> dict[str, Any]:
    """An entry of one of the record's lists: the row's columns and the fields of its `result`."""
    values = {name: value for name, value in row._asdict().items() if name not in ("id", "submission_id")}
    result = values.pop("result", None) or {}
    return values | result
