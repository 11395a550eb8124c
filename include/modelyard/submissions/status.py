"""The statuses of a submission, and the one function that changes them."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from modelyard.actor import current_actor
from modelyard.db import route_changes
from modelyard.db.database import Database
from modelyard.db.tables import now, protections, service_uses, status_history, submissions
from modelyard.errors import Conflict, Missing
from modelyard.notifications.events import record_event


class Status(StrEnum):
    PENDING = "pending"
    DEPLOYED = "deployed"
    PROTECTED = "protected"
    INACTIVE = "inactive"
    FAILED = "failed"
    TORNDOWN = "torndown"


SERVING = frozenset({Status.DEPLOYED, Status.PROTECTED})
LIVE = SERVING | {Status.PENDING}
"""The statuses in which a submission may use services."""

MAY_BECOME: dict[Status, set[Status]] = {
    Status.PENDING: {Status.DEPLOYED, Status.FAILED},
    Status.DEPLOYED: {Status.PROTECTED, Status.INACTIVE, Status.TORNDOWN},
    Status.PROTECTED: {Status.DEPLOYED, Status.INACTIVE},
    Status.INACTIVE: {Status.PENDING, Status.TORNDOWN},
    Status.FAILED: {Status.PENDING, Status.TORNDOWN},
    Status.TORNDOWN: set(),
}


class NotFound(Missing):
    def __init__(self, submission_id: str) -> None:
        super().__init__(
            f"There is no submission {submission_id[:80]!r}. `modelyard list` shows the ids, "
            "and `modelyard names` those behind promoted names."
        )


class WrongStatus(Conflict):
    """The submission's status does not allow what was asked."""


def protection_prevents(old: Status, new: Status) -> bool:
    """Protections outlast `modelyard down`: they keep the files, and hold again after a redeploy."""
    return new == Status.TORNDOWN or (old, new) == (Status.PROTECTED, Status.DEPLOYED)


def lock_status(connection: sa.Connection, submission_id: str) -> Status:
    """Read the status, and keep it and the protections from changing until the transaction ends."""
    query = sa.select(submissions.c.status).filter_by(submission_id=submission_id)
    if (found := connection.scalar(query.with_for_update(key_share=True))) is None:
        raise NotFound(submission_id)
    return Status(found)


def change_status(
    within: Database | sa.Connection,
    submission_id: str,
    new: Status,
    reason: str,
    *,
    only_from: Collection[Status] = tuple(Status),
    as_of: datetime | None = None,
    calls_off: bool = True,
) -> Status:
    """Return the status afterwards. A connection makes the change a part of its transaction.

    Nothing changes on a repeat, from none of `only_from`, if the status is newer than `as_of`, or where a
    protection stands against it. A stop ends the work of runs under way, such as a profile, if it `calls_off`.
    """
    if isinstance(within, Database):
        with within.write(lock=submission_id) as connection:
            return change_status(
                connection, submission_id, new, reason, only_from=only_from, as_of=as_of, calls_off=calls_off
            )
    this = submissions.c.submission_id == submission_id
    if (old := lock_status(within, submission_id)) == new or old not in only_from:
        return old
    if as_of and within.scalar(sa.select(submissions.c.status_at).where(this)) != as_of:
        return old
    if new not in MAY_BECOME[old]:
        others = " or ".join(sorted(MAY_BECOME[old])) or "nothing else"
        raise WrongStatus(f"{submission_id} is {old}, which may become {others}, but not {new}.")
    protection = within.scalar(sa.select(protections.c.reason).filter_by(submission_id=submission_id))
    if protection and protection_prevents(old, new):
        return old
    at = now()
    place_in_queue = (
        "gpus_asked_at",
        "gpus_granted_at",
        "default_replicas",
        "gpus_held_by",
        "shared_service",
    )
    values: dict[str, datetime | None] = {} if new in LIVE else dict.fromkeys(place_in_queue)
    if (old in SERVING) != (new in SERVING):
        values |= dict.fromkeys(("unhealthy_since", "unhealthy_cause"))
        route_changes.note(within)
    if new not in LIVE:
        ending = service_uses.update().filter_by(submission_id=submission_id, ended_at=None)
        if calls_off:
            values["called_off_at"] = at
        else:
            ending = ending.where(service_uses.c.purpose != "profile")
        within.execute(ending.values(ended_at=at))
    within.execute(
        submissions.update().where(this).values(status=new, status_reason=reason, status_at=at, **values)
    )
    within.execute(
        status_history.insert().values(
            submission_id=submission_id, status=new, reason=reason, at=at, actor=current_actor()
        )
    )
    _record_change(within, submission_id, old, new, reason)
    if protection and new == Status.DEPLOYED:
        return change_status(within, submission_id, Status.PROTECTED, protection)
    return new


def _record_change(
    connection: sa.Connection, submission_id: str, old: Status, new: Status, reason: str
) -> None:
    if new == Status.FAILED:
        record_event(connection, "failed", submission_id, f"{submission_id} failed. {reason}")
    elif new in SERVING and old not in SERVING:
        record_event(connection, "deployed", submission_id, f"{submission_id} is deployed. {reason}")
    elif old in SERVING and new not in SERVING:
        record_event(connection, "retired", submission_id, f"{submission_id} is retired. {reason}")
