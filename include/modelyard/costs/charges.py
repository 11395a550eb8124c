"""Read the recorded GPU time as charges to submissions."""

from collections import defaultdict
from collections.abc import Mapping, Set
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from modelyard.costs.division import Charge, Hold, User, divide
from modelyard.db.tables import gpu_holds, installation, now, service_uses

Prices = Mapping[str, float]
"""Today's, by pool. They apply only to time that had no price when it was recorded."""

_STEP = timedelta(minutes=5)
_ALWAYS, _NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_STAGE_OF_PURPOSE = {"model": "serving"}


def unknown_before(connection: sa.Connection) -> datetime | None:
    """When recording began, if the installation had been in use before."""
    began: datetime | None = connection.scalar(sa.select(installation.c.gpus_unknown_before))
    return began


def of_submissions(connection: sa.Connection, submission_ids: Set[str], prices: Prices) -> list[Charge]:
    ids = list(submission_ids)
    their_services = sa.select(service_uses.c.service_name).where(service_uses.c.submission_id.in_(ids))
    which = gpu_holds.c.submission_id.in_(ids) | gpu_holds.c.name.in_(their_services)
    return [each for each in _charges(connection, which, prices) if each.submission_id in submission_ids]


def overlapping(connection: sa.Connection, start: datetime, end: datetime, prices: Prices) -> list[Charge]:
    """They may reach beyond the period."""
    ends_later = gpu_holds.c.ended_at.is_(None) | (gpu_holds.c.ended_at > start)
    found = _charges(connection, ends_later & (gpu_holds.c.started_at < end), prices)
    return [each for each in found if each.start < end and each.end > start]


def _charges(connection: sa.Connection, which: sa.ColumnElement[bool], prices: Prices) -> list[Charge]:
    charges: list[Charge] = []
    holds: dict[str, list[Hold]] = defaultdict(list)
    for row in connection.execute(gpu_holds.select().where(which).order_by(gpu_holds.c.id)):
        price, start, end = row.price or prices.get(row.pool), row.started_at, _end(row)
        if row.submission_id:
            charges.append(Charge(row.submission_id, row.stage, row.pool, row.gpus, price, start, end))
        else:
            asked = row.replicas_asked or {}
            holds[row.name].append(Hold(row.pool, row.gpus, price, start, end, row.replicas, asked))
    users: dict[str, list[User]] = defaultdict(list)
    names = sa.select(gpu_holds.c.name).where(which)
    for row in connection.execute(service_uses.select().where(service_uses.c.service_name.in_(names))):
        stage = _STAGE_OF_PURPOSE.get(row.purpose, row.purpose)
        users[row.service_name].append(
            User(row.submission_id, stage, row.started_at or _ALWAYS, row.ended_at or _NEVER)
        )
    return charges + [charge for name, each in holds.items() for charge in divide(each, users[name])]


def _end(row: sa.Row[Any]) -> datetime:
    """A running service counts in steps from when it was last seen, so that a record holds still between reads."""
    end: datetime = row.ended_at or row.seen_at + max(0, (now() - row.seen_at) // _STEP) * _STEP
    return max(end, row.started_at)
