"""A name as it is shown: its models, its canary and the rollback that it can make."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from modelyard.canaries import steps
from modelyard.canaries.figures import Comparison
from modelyard.db.database import Database
from modelyard.db.paging import read_page
from modelyard.db.tables import names, submissions
from modelyard.lifecycle import name_history, rollbacks
from modelyard.lifecycle.minimum import score_of
from modelyard.lifecycle.names import Name, require
from modelyard.lifecycle.requests import is_name
from modelyard.lifecycle.rollbacks import Rollback
from modelyard.measure.safety.minimum import why_withheld
from modelyard.settings.schema import Settings
from modelyard.submissions.health import why_unhealthy
from modelyard.submissions.record import NameChange
from modelyard.submissions.status import SERVING, WrongStatus

MAX_HISTORY = 200


@dataclass(frozen=True)
class Canary:
    submission_id: str
    share: float
    auto: bool
    since: datetime
    """When it got this share."""
    state: str
    """`waiting` or `holding_up`."""
    reason: str
    comparison: Comparison | None


@dataclass(frozen=True)
class NameReport(Name):
    below_minimum: str | None
    """Why its model would be withheld from users, if the name did not point at it already."""
    unhealthy: str | None
    """Why its model does not answer."""
    canary: Canary | None
    rollback: Rollback | None
    """What a rollback would do, if one can be made."""
    why_no_rollback: str | None
    """Why the previous model cannot come back."""


@dataclass(frozen=True)
class ChangedName(NameReport):
    changed: bool
    overrode: str | None = None
    """Why a promotion would have been refused without `force`."""


@dataclass(frozen=True)
class NamePage:
    names: list[NameReport]
    total: int


def page(database: Database, settings: Settings, *, limit: int | None = None, offset: int = 0) -> NamePage:
    rows, total = read_page(database, names.select().order_by(names.c.name), limit, offset)
    return NamePage([report(database, settings, Name(*row)) for row in rows], total)


def report(database: Database, settings: Settings, name: Name) -> NameReport:
    minimum, canary = settings.family_friendly.minimum, None
    with database.read() as connection:
        score = score_of(connection, name.submission_id)
        unhealthy = _why_unhealthy(connection, name)
        if step := steps.open_step(connection, name.name):
            verdict = steps.verdict_of(connection, step)
            comparison = steps.comparison_of(connection, step)
            canary = Canary(
                step.canary_id,
                step.share,
                step.auto,
                step.started_at,
                verdict.state,
                verdict.reason,
                comparison,
            )
        try:
            rollback = rollbacks.possible(connection, name, minimum)
            why_not = None if rollback else rollbacks.after_a_canary(connection, name)
        except WrongStatus as refusal:
            rollback, why_not = None, str(refusal)
    return NameReport(
        **vars(name),
        below_minimum=why_withheld(name.submission_id, score, minimum, [name.name]),
        unhealthy=unhealthy,
        canary=canary,
        rollback=rollback,
        why_no_rollback=why_not,
    )


def _why_unhealthy(connection: sa.Connection, name: Name) -> str | None:
    if not (why := why_unhealthy(connection, name.submission_id)):
        return None
    status = connection.scalar(sa.select(submissions.c.status).filter_by(submission_id=name.previous_id))
    return why + (f" The fallback is {name.previous_id}." if status in SERVING else "")


def history(database: Database, name: str) -> list[NameChange]:
    """Newest first. It outlasts the name."""
    with database.read() as connection:
        if not (found := name_history.newest(connection, name, MAX_HISTORY) if is_name(name) else []):
            require(connection, name)
    return found
