"""Apply `family_friendly.minimum` to stored submissions. The rule itself is `measure.safety.minimum`."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.errors import Conflict
from modelyard.measure.safety.minimum import meets_minimum, shortfall, why_withheld
from modelyard.notifications.events import record_event
from modelyard.submissions.records import names_of
from modelyard.submissions.status import SERVING, Status, lock_status

_SERVING = sa.select(*submissions.c["submission_id", "family_friendly_score", "submissions"]).where(
    submissions.c.status.in_(SERVING)
)


class Withheld(Conflict):
    """The model has not met the minimum, so it may not reach users."""


def score_of(connection: sa.Connection, submission_id: str) -> float | None:
    query = sa.select(submissions.c.family_friendly_score).filter_by(submission_id=submission_id)
    score: float | None = connection.scalar(query)
    return score


def require_minimum(connection: sa.Connection, submission_id: str, minimum: float | None) -> None:
    """Only for a serving model: the caller refuses others by their status, which says more."""
    if minimum is None:
        return
    if not (row := connection.execute(_SERVING.filter_by(submission_id=submission_id)).first()):
        return
    if why := why_withheld(submission_id, row.family_friendly_score, minimum):
        raise Withheld(why)
    if row.submissions and (why := withheld_blends(connection, minimum).get(submission_id)):
        raise Withheld(why)


def withheld_blends(connection: sa.Connection, minimum: float | None) -> dict[str, str]:
    """The serving blends whose serving members all fall short, whatever their own score, and why."""
    return {} if minimum is None else _withheld_among(connection.execute(_SERVING).all(), minimum)


def _withheld_among(serving: Sequence[sa.Row[Any]], minimum: float | None) -> dict[str, str]:
    meets = {row.submission_id: meets_minimum(row.family_friendly_score, minimum) for row in serving}
    return {
        row.submission_id: (
            f"{row.submission_id} is withheld from users. None of its members meets the minimum of {minimum:g}. "
            "Use another model, or lower family_friendly.minimum."
        )
        for row in serving
        if {meets[member] for member in row.submissions or () if member in meets} == {False}
    }


def open_to_users(database: Database, minimum: float | None) -> list[str]:
    """The ids that users may chat with: protected models first, and then the newest."""
    serving = database.rows(_SERVING.order_by(submissions.c.status.desc(), submissions.c.timestamp.desc()))
    blends = _withheld_among(serving, minimum)
    return [each for each, score, _ in serving if meets_minimum(score, minimum) and each not in blends]


def notify(database: Database, submission_id: str, minimum: float | None) -> None:
    """Record an event if a protected model has fallen short of the minimum: once, until that changes."""
    this = submissions.c.submission_id == submission_id
    with database.write(lock=submission_id) as connection:
        if lock_status(connection, submission_id) != Status.PROTECTED:
            return
        score, promoted_as = score_of(connection, submission_id), names_of(connection, submission_id)
        # Without a name, one that waits for its first score has reached nobody.
        found = shortfall(score, minimum) if promoted_as or score is not None else None
        changed = submissions.update().where(this, submissions.c.notified_shortfall.is_distinct_from(found))
        is_new = connection.execute(changed.values(notified_shortfall=found)).rowcount
        if is_new and found and (message := why_withheld(submission_id, score, minimum, promoted_as)):
            record_event(connection, "below_minimum", submission_id, message)
