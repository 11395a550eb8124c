"""Record something that a team may want to be notified of."""

import sqlalchemy as sa

from modelyard.db.tables import events, notifiers, now, unsent_events
from modelyard.notifications.settings import EventKind


def record_event(connection: sa.Connection, kind: EventKind, submission_id: str | None, message: str) -> None:
    """Store the event in the caller's transaction, and queue it for each notifier that is configured now.

    The message is sent as it is, so it should name the submission.
    """
    event = events.insert().values(kind=kind, submission_id=submission_id, message=message, at=now())
    event_id = connection.scalar(event.returning(events.c.id))
    # The row locks keep a notifier from being removed between this read and the insert.
    recipients = sa.select(notifiers.c.id, sa.literal(event_id)).with_for_update(read=True, key_share=True)
    connection.execute(unsent_events.insert().from_select(["notifier_id", "event_id"], recipients))
