"""The events that each notifier has yet to receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import events, notifiers, now, unsent_events

LEASE = timedelta(seconds=30)
"""How long a notifier is left alone once a send to it has begun, unless that send succeeds."""
_ATTEMPTS_IN_ORDER = 10  # Then later events go first, in case the notifier rejects only this one.
_LOCK = "notifiers"


@dataclass(frozen=True)
class Unsent:
    notifier_id: int
    event_id: int
    kind: str
    submission_id: str | None
    message: str
    at: datetime


def set_notifiers(database: Database, keys: Sequence[str]) -> None:
    """From now on, queue events for exactly these notifiers.

    One that replaces another takes over its queue, so that correcting a broken entry loses nothing.
    """
    query = sa.select(notifiers.c.key).order_by(notifiers.c.id)
    if set(database.scalars(query)) == set(keys):
        return
    with database.write(lock=_LOCK) as connection:
        known = connection.scalars(query).all()
        removed = [key for key in known if key not in keys]
        for key in dict.fromkeys(key for key in keys if key not in known):
            row = notifiers.update().filter_by(key=removed.pop(0)) if removed else notifiers.insert()
            connection.execute(row.values(key=key, busy_until=None))
        connection.execute(notifiers.delete().where(notifiers.c.key.in_(removed)))


def take_next(database: Database, key: str) -> Unsent | None:
    """Reserve the notifier, and return its oldest event. None if there is none, or it is reserved."""
    free = notifiers.c.busy_until.is_(None) | (notifiers.c.busy_until <= now())
    query = (
        sa.select(notifiers.c.id, events)
        .select_from(unsent_events.join(events).join(notifiers))
        .where(notifiers.c.key == key, free)
        .order_by(unsent_events.c.attempts // _ATTEMPTS_IN_ORDER, events.c.id)
    )
    with database.write(lock=_LOCK) as connection:
        if not (row := connection.execute(query.limit(1)).first()):
            return None
        connection.execute(notifiers.update().filter_by(key=key).values(busy_until=now() + LEASE))
    return Unsent(*row)


def mark_sent(database: Database, unsent: Unsent) -> None:
    with database.write(lock=_LOCK) as connection:
        connection.execute(unsent_events.delete().where(_row_of(unsent)))
        connection.execute(notifiers.update().filter_by(id=unsent.notifier_id).values(busy_until=None))


def mark_failed(database: Database, unsent: Unsent, error: str) -> None:
    failed = {"attempts": unsent_events.c.attempts + 1, "error": error}
    with database.write(lock=_LOCK) as connection:
        connection.execute(unsent_events.update().where(_row_of(unsent)).values(failed))


def errors(database: Database) -> dict[str, str]:
    """By the notifier's key: why an event that it has yet to receive could not be sent."""
    query = sa.select(notifiers.c.key, unsent_events.c.error).join(unsent_events)
    return dict(database.rows(query.where(unsent_events.c.error.is_not(None))))


def _row_of(unsent: Unsent) -> sa.ColumnElement[bool]:
    return (unsent_events.c.notifier_id == unsent.notifier_id) & (unsent_events.c.event_id == unsent.event_id)
