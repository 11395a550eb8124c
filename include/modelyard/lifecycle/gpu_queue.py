"""Who has GPUs and who waits for them. A submission keeps them from its turn until it stops being live.

A shared submission's turn also gives it room in a service. One lock covers both, so two that arrive at once
start one service, and no service is promised to more adapters than it has room for.
"""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from modelyard.artifacts.references import PLACEMENT, Placement
from modelyard.db.database import Database
from modelyard.db.tables import artifact_references as references
from modelyard.db.tables import now, submissions
from modelyard.errors import NonRetryableError
from modelyard.lifecycle import blends
from modelyard.lifecycle.capacity import (
    Need,
    Needs,
    Queue,
    Sharer,
    lacking,
    require_room_to_scale,
    require_to_fit,
)
from modelyard.lifecycle.holders import holders
from modelyard.services.sharing import Demand, SharedService
from modelyard.services.uses import REPLICAS
from modelyard.settings.schema import Settings
from modelyard.submissions.figures import holding
from modelyard.submissions.status import LIVE, SERVING, Status, WrongStatus, lock_status
from modelyard.submissions.submissions import Pins

_LOCK = "gpus"
_WAITING = "Waiting for "

_Row = sa.Row[*tuple[Any, ...]]
_columns = submissions.c
_ALL = (
    sa.select(
        *_columns["submission_id", "status", "status_reason", "pins", "replicas", "shared_service"],
        *_columns["gpus_asked_at", "gpus_granted_at"],
        REPLICAS.label("fixed_replicas"),
        (_columns.max_input_tokens + _columns.max_output_tokens).label("context_length"),
        *PLACEMENT,
    )
    .join_from(submissions, references)
    .where(references.c.target == _columns.targets[0].as_string())
)
_LIVE = _ALL.where(_columns.status.in_(LIVE)).order_by(_columns.gpus_asked_at, _columns.timestamp)


def ask_for_gpus(
    database: Database, submission_id: str, settings: Settings, waiting_since: datetime | None = None
) -> str | None:
    """Grant the submission its GPUs, or keep its place in the queue and return what it waits for."""
    caps, hours = settings.lifecycle.caps, settings.lifecycle.gpu_wait_hours
    with database.write(lock=_LOCK) as connection:
        if (status := lock_status(connection, submission_id)) not in LIVE:
            raise WrongStatus(f"{submission_id} became {status} while it waited for GPUs.")
        called_off_at = connection.scalar(
            sa.select(_columns.called_off_at).filter_by(submission_id=submission_id)
        )
        if waiting_since and called_off_at and called_off_at > waiting_since:
            raise WrongStatus(f"{submission_id} was stopped while it waited for GPUs, and then redeployed.")
        if members := blends.members_of(connection, submission_id):  # A blend takes none of its own.
            return blends.awaited(connection, members)
        if _has_gpus(ours := _row(connection, submission_id)):
            return None
        since = ours.gpus_asked_at or now()
        queue = _queue_up_to(
            ours, _others(connection, submission_id) if caps or ours.adapter_room else [], settings
        )
        *ahead, wanted = queue.waiting.values()
        cause = lacking(wanted, queue.held, ahead, caps)
        sharer = None if cause else queue.sharers.get(submission_id)
        held_by = (
            holders(connection, queue, {need.pool for need in wanted}.intersection(caps)) if cause else []
        )
        had_waited = ours.status_reason.startswith(_WAITING)
        connection.execute(
            submissions.update()
            .filter_by(submission_id=submission_id, status=Status.PENDING)
            .values(
                gpus_asked_at=since,
                gpus_granted_at=None if cause else now(),
                default_replicas=None if cause else settings.default_replicas(ours.target),
                gpus_held_by=[each.model_dump() for each in held_by] or None,
                shared_service=sharer and asdict(sharer.service),
                status_reason=cause or ("It has its GPUs." if had_waited else ours.status_reason),
            )
        )
    if cause and now() - since >= timedelta(hours=hours):
        details = " ".join([cause, *map(holding, held_by)])
        raise NonRetryableError(
            f"Gave up after {hours:g} h (lifecycle.gpu_wait_hours). {details} "
            "Deactivate a model or raise the cap, then redeploy this one."
        )
    return cause


def set_replicas(database: Database, submission_id: str, replicas: int, settings: Settings) -> bool:
    """Return whether the number changed. A model that holds GPUs gets more at once or not at all."""
    with database.write(lock=_LOCK) as connection:
        lock_status(connection, submission_id)
        ours = _row(connection, submission_id)
        held = _queue(connection.execute(_LIVE), settings).held if _has_gpus(ours) else frozenset()
        require_room_to_scale(_needs(ours, settings, replicas), held, settings.lifecycle.caps)
        this = submissions.update().filter_by(submission_id=submission_id)
        connection.execute(this.values(replicas=replicas))
    return bool(ours.replicas != replicas)


def fix_default_replicas(database: Database, settings: Settings) -> None:
    """For the models that got their GPUs from an earlier release."""
    with database.write(lock=_LOCK) as connection:
        for row in connection.execute(_LIVE.where(_columns.default_replicas.is_(None))).all():
            if _has_gpus(row):
                this = submissions.update().filter_by(submission_id=row.submission_id)
                connection.execute(this.values(default_replicas=settings.default_replicas(row.target)))


def require_within_cap(settings: Settings, placement: Placement, pins: Pins, replicas: int | None) -> None:
    """At intake: refuse a model that would not fit its pool's cap even alone."""
    replicas = replicas or settings.default_replicas(placement.target)
    needs = {Need("model", placement.target, max(1, placement.gpu_count) * replicas)}
    require_to_fit(frozenset(needs | _reward_needs(pins.model_dump(), settings)), settings.lifecycle.caps)


def shared_service(database: Database, submission_id: str, settings: Settings) -> SharedService | None:
    """The one that it has room in, or else would get if its turn came now. None if it is dedicated."""
    with database.read() as connection:
        ours = _row(connection, submission_id)
        if ours.shared_service or not ours.adapter_room:
            return SharedService.of(ours.shared_service) if ours.shared_service else None
        return _queue_up_to(ours, _others(connection, submission_id), settings).sharers[submission_id].service


def snapshot(database: Database, settings: Settings) -> Queue:
    return _queue(database.rows(_LIVE), settings)


def _queue_up_to(ours: _Row, others: Iterable[_Row], settings: Settings) -> Queue:
    """With `ours` as the last that waits."""
    since = ours.gpus_asked_at or now()
    before = [row for row in others if _has_gpus(row) or (row.gpus_asked_at and row.gpus_asked_at < since)]
    return _queue([*before, ours], settings, asking=ours.submission_id)


def _queue(rows: Iterable[_Row], settings: Settings, asking: str | None = None) -> Queue:
    serving, starting, waiting, sharers = {}, {}, {}, {}
    for row in rows:
        if row.status in SERVING:
            serving[row.submission_id] = _needs(row, settings)
        elif row.gpus_granted_at:
            starting[row.submission_id] = _needs(row, settings)
        elif row.gpus_asked_at or row.submission_id == asking:
            waiting[row.submission_id] = _needs(row, settings)
        if row.adapter_room:
            sharers[row.submission_id] = _sharer(row, _replicas(row, settings))
    return Queue(serving, starting, waiting, sharers).without()


def _row(connection: sa.Connection, submission_id: str) -> _Row:
    return connection.execute(_ALL.where(_columns.submission_id == submission_id)).one()


def _others(connection: sa.Connection, submission_id: str) -> list[_Row]:
    return list(connection.execute(_LIVE.where(_columns.submission_id != submission_id)))


def _has_gpus(row: _Row) -> bool:
    return row.status in SERVING or row.gpus_granted_at is not None


def _replicas(row: _Row, settings: Settings) -> int:
    return int(row.fixed_replicas or settings.default_replicas(row.target))


def _sharer(row: _Row, replicas: int) -> Sharer:
    demand = Demand.of(Placement.of(row), row.context_length, row.pins["sharing"]["rank"])
    return Sharer(
        demand, SharedService.of(row.shared_service) if row.shared_service else demand.own, replicas
    )


def _needs(row: _Row, settings: Settings, replicas: int | None = None) -> Needs:
    """On a pool without GPUs each replica counts as one, so that a cap also bounds a laptop's models."""
    replicas = replicas or _replicas(row, settings)
    own = Need(row.submission_id, row.target, max(1, row.gpu_count) * replicas)
    return frozenset(
        {_sharer(row, replicas).need if row.adapter_room else own, *_reward_needs(row.pins, settings)}
    )


def _reward_needs(pins: dict[str, Any], settings: Settings) -> set[Need]:
    if not isinstance(reward := pins["reward"], dict):
        return set()
    return {
        Need(f"{reward['model']}@{reward['revision']}", settings.scorer_target(settings.reward_target), 1)
    }
