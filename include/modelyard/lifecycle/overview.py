"""How an installation is doing, from its database alone."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from modelyard.db import tables
from modelyard.db.database import Database
from modelyard.lifecycle import gpu_queue
from modelyard.lifecycle.capacity import gpus_of
from modelyard.measure.safety.minimum import shortfall
from modelyard.settings.schema import Settings
from modelyard.submissions.status import SERVING, Status

MAX_LISTED = 100
_EVENTS = 30
_columns = tables.submissions.c


@dataclass(frozen=True)
class Note:
    """Something to know, and since when."""

    submission_id: str | None
    kind: str
    text: str
    at: datetime | None = None


@dataclass(frozen=True)
class CappedPool:
    name: str
    serving: int
    room: int


@dataclass(frozen=True)
class Overview:
    counts: dict[str, int]
    """Of submissions, by status."""
    problems: list[Note]
    pending: list[Note]
    """The longest waiting first, up to `MAX_LISTED`."""
    pools: list[CappedPool]
    events: list[Note]
    """Newest first."""


def overview(database: Database, settings: Settings) -> Overview:
    minimum = settings.family_friendly.minimum
    counts = database.rows(sa.select(_columns.status, sa.func.count()).group_by(_columns.status))
    pending = sa.select(*_columns["submission_id", "status", "status_reason", "status_at"])
    pending = pending.filter_by(status=Status.PENDING).order_by(_columns.status_at).limit(MAX_LISTED)
    events = sa.select(*tables.events.c["submission_id", "kind", "message", "at"])
    events = events.order_by(tables.events.c.id.desc()).limit(_EVENTS)
    return Overview(
        counts=dict.fromkeys(map(str, Status), 0) | {row[0]: row[1] for row in counts},
        problems=[
            *_stopped_behind_names(database),
            *_serving_with_problems(database, minimum),
        ],
        pending=[Note(*row) for row in database.rows(pending)],
        pools=_capped_pools(database, settings),
        events=[Note(*row) for row in database.rows(events)],
    )


def _stopped_behind_names(database: Database) -> list[Note]:
    names = tables.names.c
    query = sa.select(names.name, *_columns["submission_id", "status", "status_at"]).where(
        names.submission_id == _columns.submission_id, _columns.status.not_in(SERVING)
    )
    return [
        Note(submission_id, "not serving", f"The name {name} points at it, and it is {status}.", at)
        for name, submission_id, status, at in database.rows(query.order_by(names.name))
    ]


def _serving_with_problems(database: Database, minimum: float | None) -> list[Note]:
    query = sa.select(*_columns["submission_id", "unhealthy_cause", "unhealthy_since"])
    query = query.add_columns(_columns.family_friendly_score).where(_columns.status.in_(SERVING))
    unhealthy, withheld = [], []
    for submission_id, cause, since, score in database.rows(query.order_by(_columns.timestamp)):
        if since:
            unhealthy.append(Note(submission_id, "unhealthy", cause or "", since))
        if why := shortfall(score, minimum):
            withheld.append(Note(submission_id, "below minimum", why))
    return unhealthy + withheld


def _capped_pools(database: Database, settings: Settings) -> list[CappedPool]:
    if not (caps := settings.lifecycle.caps):
        return []
    held = gpu_queue.snapshot(database, settings).held
    return [CappedPool(pool, gpus_of(held, pool), cap.room) for pool, cap in sorted(caps.items())]
