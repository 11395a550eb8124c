"""Stable names for applications. A change has reached every gateway when it returns, and drops no request."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from modelyard.db import route_changes
from modelyard.db.database import Database
from modelyard.db.paging import read_page
from modelyard.db.tables import names, now
from modelyard.errors import Missing
from modelyard.lifecycle import protections
from modelyard.lifecycle.decisions import Protection
from modelyard.lifecycle.minimum import require_minimum, score_of
from modelyard.lifecycle.requests import check_name, is_name
from modelyard.lifecycle.settings import LifecycleSettings
from modelyard.measure.evaluation import evaluations
from modelyard.measure.safety.minimum import why_withheld
from modelyard.submissions import ids
from modelyard.submissions.status import WrongStatus

_LOCK = "names"


@dataclass(frozen=True)
class Name:
    name: str
    submission_id: str
    previous_id: str | None
    """What a rollback points it at."""
    rolled_back: bool
    at: datetime


@dataclass(frozen=True)
class CheckedName(Name):
    below_minimum: str | None
    """Why its model would be withheld from users, if the name did not point at it already."""


@dataclass(frozen=True)
class MovedName(Name):
    changed: bool


@dataclass(frozen=True)
class RemovedName:
    name: str
    changed: bool


@dataclass(frozen=True)
class NamePage:
    names: list[CheckedName]
    total: int


def page(database: Database, minimum: float | None, *, limit: int | None = None, offset: int = 0) -> NamePage:
    rows, total = read_page(database, names.select().order_by(names.c.name), limit, offset)
    return NamePage([check(database, Name(*row), minimum) for row in rows], total)


def all_names(database: Database) -> list[Name]:
    with database.read() as connection:
        return [Name(*row) for row in connection.execute(names.select().order_by(names.c.name))]


def check(database: Database, name: Name, minimum: float | None) -> CheckedName:
    with database.read() as connection:
        score = score_of(connection, name.submission_id)
    return CheckedName(
        **vars(name), below_minimum=why_withheld(name.submission_id, score, minimum, [name.name])
    )


def load(database: Database, name: str) -> Name:
    with database.read() as connection:
        return _require(connection, name)


def resolve(database: Database, name_or_id: str, minimum: float | None) -> str:
    """By its id, a serving model has to meet the `minimum`. A name that points at it keeps its traffic."""
    with database.read() as connection:
        if found := _find(connection, name_or_id):
            return found.submission_id
        require_minimum(connection, submission_id := ids.as_typed(name_or_id), minimum)
    return submission_id


def promote(
    database: Database,
    name: str,
    submission_id: str,
    settings: LifecycleSettings,
    minimum: float | None,
    *,
    force: bool = False,
) -> MovedName:
    with database.write(lock=_LOCK) as connection:
        old = _find(connection, check_name(name))
        if old and old.submission_id == submission_id:
            return MovedName(**vars(old), changed=False)
        name = old.name if old else name
        new = Name(name, submission_id, old.submission_id if old else None, rolled_back=False, at=now())
        _point(connection, old, new, settings, minimum)
        evaluations.require_for_promotion(connection, submission_id, name, force=force)
    return MovedName(**vars(new), changed=True)


def roll_back(database: Database, name: str, settings: LifecycleSettings, minimum: float | None) -> MovedName:
    """Undo the last promotion. A repeat goes no further back, so that a retried request is safe."""
    with database.write(lock=_LOCK) as connection:
        if (old := _require(connection, name)).rolled_back:
            return MovedName(**vars(old), changed=False)
        if not old.previous_id:
            raise WrongStatus(f"{name} has only ever pointed at {old.submission_id}. Promote another model.")
        new = Name(old.name, old.previous_id, None, rolled_back=True, at=now())
        _point(connection, old, new, settings, minimum)
    return MovedName(**vars(new), changed=True)


def unpromote(database: Database, name: str, settings: LifecycleSettings) -> RemovedName:
    with database.write(lock=_LOCK) as connection:
        if old := _find(connection, check_name(name)):
            _remove(connection, old, settings)
    return RemovedName(name, changed=old is not None)


def _find(connection: sa.Connection, name: str) -> Name | None:
    row = connection.execute(names.select().where(sa.func.lower(names.c.name) == name.lower())).first()
    return Name(*row) if row else None


def _require(connection: sa.Connection, name: str) -> Name:
    if not is_name(name) or not (found := _find(connection, name)):
        raise Missing(f"No model is promoted as {name[:70]!r}. `modelyard names` shows the names.")
    return found


def _point(
    connection: sa.Connection, old: Name | None, new: Name, settings: LifecycleSettings, minimum: float | None
) -> None:
    protection = Protection(protections.BY_NAME + new.name, f"Promoted as {new.name}.", None)
    protections.add(connection, new.submission_id, protection)
    require_minimum(connection, new.submission_id, minimum)
    if old:
        _remove(connection, old, settings)
    connection.execute(names.insert().values(vars(new)))
    route_changes.note(connection)


def _remove(connection: sa.Connection, old: Name, settings: LifecycleSettings) -> None:
    """The model stays protected for a while: requests to it are under way, and a rollback needs it."""
    until = now() + timedelta(hours=settings.rollback_hours)
    ending = Protection(protections.BY_NAME + old.name, f"It was promoted as {old.name}.", until)
    protections.set_end(connection, old.submission_id, ending)
    connection.execute(names.delete().where(names.c.name == old.name))
    route_changes.note(connection)
