"""Many records at once, without their lists."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from modelyard.costs.usage import gpu_hours_of
from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.measure.profiling import stored_curves
from modelyard.measure.profiling.settings import STANDARD_LATENCY
from modelyard.submissions.record import Listed, Summary
from modelyard.submissions.records import column_of
from modelyard.submissions.status import NotFound
from modelyard.submissions.tags import having

_columns = submissions.c
_NEWEST_FIRST = (_columns.timestamp.desc(), _columns.submission_id)


def column_at(latency: float, field: str) -> sa.ColumnElement[Any]:
    """What to select for a field of `Summary`. Rows that stand side by side need one latency."""
    if field == "throughput_at_target":
        return stored_curves.throughput_at(latency).label(field)
    if field == "latency_target":
        return sa.case((_columns.latency_target.is_not(None), sa.literal(latency))).label(field)
    return column_of(field)


def list_records(
    database: Database,
    latency: float = STANDARD_LATENCY,
    *,
    limit: int | None = None,
    offset: int = 0,
    after: str | None = None,
    status: str | None = None,
    tags: Sequence[str] = (),
) -> list[Listed]:
    """Newest first. `after` is the id at which the last page ended."""
    conditions = _matching(status, tags) + (_following(database, after) if after else [])
    query = sa.select(_columns.submission_id).where(*conditions).order_by(*_NEWEST_FIRST)
    submission_ids = database.scalars(query.limit(limit).offset(offset))
    return [Listed(**row) for row in rows_of(database, submission_ids, latency)]


def all_ids(database: Database) -> list[str]:
    """Newest first."""
    return database.scalars(sa.select(_columns.submission_id).order_by(*_NEWEST_FIRST))


def rows_of(database: Database, submission_ids: Sequence[str], latency: float) -> list[dict[str, Any]]:
    """The fields of `Listed`, in the order of the ids."""
    fields = list(Summary.model_fields)
    query = sa.select(*(column_at(latency, field) for field in fields))
    with database.read() as connection:
        found = connection.execute(query.where(_columns.submission_id.in_(submission_ids)))
        rows = {row.submission_id: dict(zip(fields, row, strict=True)) for row in found.all()}
        hours = gpu_hours_of(connection, {each: row["timestamp"] for each, row in rows.items()})
    return [rows[each] | {"gpu_hours": hours[each]} for each in submission_ids]


def count_records(database: Database, *, status: str | None = None, tags: Sequence[str] = ()) -> int:
    return int(
        database.scalar(sa.select(sa.func.count()).select_from(submissions).where(*_matching(status, tags)))
    )


def _matching(status: str | None, tags: Sequence[str]) -> list[sa.ColumnElement[bool]]:
    return [*([_columns.status == status] if status else []), *having(tags)]


def _following(database: Database, submission_id: str) -> list[sa.ColumnElement[bool]]:
    at = database.scalar(sa.select(_columns.timestamp).filter_by(submission_id=submission_id))
    if at is None:
        raise NotFound(submission_id)
    return [_columns.timestamp <= at, (_columns.timestamp < at) | (_columns.submission_id > submission_id)]
