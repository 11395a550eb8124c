"""Stable names for applications. A change has reached every gateway when it returns, and drops no request."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from modelyard.canaries import steps
from modelyard.canaries.shares import percent
from modelyard.canaries.steps import Step
from modelyard.db import route_changes
from modelyard.db.database import Database, transaction
from modelyard.db.tables import names, now
from modelyard.errors import Conflict, Missing
from modelyard.lifecycle import name_history, protections
from modelyard.lifecycle.decisions import Protection
from modelyard.lifecycle.minimum import require_minimum
from modelyard.lifecycle.requests import check_name, is_name
from modelyard.lifecycle.settings import LifecycleSettings
from modelyard.measure.evaluation import evaluations
from modelyard.submissions import ids
from modelyard.submissions.status import WrongStatus

LOCK = "names"


@dataclass(frozen=True)
class Name:
    name: str
    submission_id: str
    """It has all of the traffic but a canary's share."""
    previous_id: str | None
    """The one before it, which keeps its files and is the fallback while it serves."""
    rolled_back: bool
    at: datetime


@dataclass(frozen=True)
class MovedName(Name):
    changed: bool
    overrode: str | None = None
    """Why it would have been refused without `force`."""


@dataclass(frozen=True)
class RemovedName:
    name: str
    changed: bool


def all_names(database: Database) -> list[Name]:
    return [Name(*row) for row in database.rows(names.select().order_by(names.c.name))]


def load(database: Database, name: str) -> Name:
    with database.read() as connection:
        return require(connection, name)


def require(connection: sa.Connection, name: str) -> Name:
    if not is_name(name) or not (found := _find(connection, name)):
        raise Missing(f"No model is promoted as {name[:70]!r}. `modelyard names` shows the names.")
    return found


def resolve(database: Database, name_or_id: str, minimum: float | None) -> str:
    """By its id, a serving model has to meet the `minimum`. A name that points at it keeps its traffic."""
    with database.read() as connection:
        if found := _find(connection, name_or_id):
            return found.submission_id
        require_minimum(connection, submission_id := ids.as_typed(name_or_id), minimum)
    return submission_id


def promote(
    within: Database | sa.Connection,
    name: str,
    submission_id: str,
    settings: LifecycleSettings,
    minimum: float | None,
    *,
    force: bool = False,
    reason: str = "",
) -> MovedName:
    """Give it all of the name's traffic. That completes its canary, and ends another's."""
    with transaction(within, lock=LOCK) as connection:
        old = _find(connection, check_name(name))
        name = old.name if old else name
        step = steps.open_step(connection, name)
        if old and old.submission_id == submission_id:
            return (
                roll_back(connection, name, settings, minimum)
                if step
                else MovedName(**vars(old), changed=False)
            )
        objections = [_refuse_if_found_worse(connection, name, submission_id, force=force)]
        new = Name(name, submission_id, old.submission_id if old else None, rolled_back=False, at=now())
        _point(connection, old, new, settings, minimum)
        completed = step if step and step.canary_id == submission_id else None
        if not (completed and completed.forced):
            objections.append(evaluations.require_for_promotion(connection, submission_id, name, force=force))
        if completed:
            steps.end(connection, completed)
            ours = protections.held_by(protections.BY_CANARY + name)
            protections.remove(connection, submission_id, ours)
        elif step:
            _end_canary(connection, step, settings, f"{submission_id} was promoted instead.")
        name_history.note(
            connection,
            name,
            "promoted",
            f"{submission_id} has all of {name}. {reason}".strip() + _note_on_force(objections),
            to_id=submission_id,
            from_id=new.previous_id,
            evidence=steps.comparison_of(connection, completed) if completed else None,
        )
    return MovedName(**vars(new), changed=True, overrode=_overridden(objections))


def give_share(
    within: Database | sa.Connection,
    name: str,
    submission_id: str,
    share: float,
    minimum: float | None,
    *,
    auto: bool = False,
    force: bool = False,
    reason: str = "",
) -> MovedName:
    """Start a canary, or change its share, which is below 1."""
    with transaction(within, lock=LOCK) as connection:
        if not (current := _find(connection, check_name(name))):
            raise Conflict(
                f"A canary shares a name with another model, and {name} has none. "
                "Promote it without --share or --auto."
            )
        if current.submission_id == submission_id:
            raise Conflict(
                f"{current.name} points at {submission_id} already. A canary has to be another model."
            )
        name, step = current.name, steps.open_step(connection, current.name)
        if step and step.canary_id != submission_id:
            raise Conflict(
                f"{step.canary_id} is a canary of {name} already. Complete it with "
                f"`modelyard promote {step.canary_id} --as {name}`, or end it with `modelyard rollback {name}`."
            )
        # A request that is repeated must not take back what --auto has climbed since.
        if step and auto == step.auto and (share <= step.share if auto else share == step.share):
            return MovedName(**vars(current), changed=False)
        objections = [_refuse_if_found_worse(connection, name, submission_id, force=force)]
        held = Protection(protections.BY_CANARY + name, f"A canary of {name}.", None)
        protections.add(connection, submission_id, held)
        require_minimum(connection, submission_id, minimum)
        if not (forced := bool(step and step.forced)):
            objections.append(evaluations.require_for_promotion(connection, submission_id, name, force=force))
        evidence = steps.comparison_of(connection, step) if step else None
        if step and share == step.share:
            steps.set_auto(connection, step, auto=auto)
        else:
            sides = (current.submission_id, submission_id)
            steps.begin(connection, name, *sides, share, auto=auto, forced=forced or force, after=step)
        climbs = ", and climbs by itself" if auto else ""
        name_history.note(
            connection,
            name,
            "canary",
            f"{submission_id} has {percent(share)} of {name}{climbs}. {reason}".strip()
            + _note_on_force(objections),
            to_id=submission_id,
            from_id=current.submission_id,
            evidence=evidence,
        )
    return MovedName(**vars(current), changed=True, overrode=_overridden(objections))


def roll_back(
    within: Database | sa.Connection,
    name: str,
    settings: LifecycleSettings,
    minimum: float | None,
    *,
    reason: str = "",
) -> MovedName:
    """End the canary, or else undo the last promotion. A repeat goes no further back, so a retry is safe."""
    with transaction(within, lock=LOCK) as connection:
        old = require(connection, name)
        if step := steps.open_step(connection, old.name):
            _end_canary(connection, step, settings, reason)
            connection.execute(names.update().filter_by(name=old.name).values(rolled_back=True))
            return MovedName(**vars(replace(old, rolled_back=True)), changed=True)
        if old.rolled_back:
            return MovedName(**vars(old), changed=False)
        if not old.previous_id:
            raise WrongStatus(f"{name} has only ever pointed at {old.submission_id}. Promote another model.")
        new = Name(old.name, old.previous_id, None, rolled_back=True, at=now())
        _point(connection, old, new, settings, minimum)
        message = f"{new.name} is rolled back from {old.submission_id} to {new.submission_id}."
        name_history.note(
            connection, new.name, "rolled_back", message, to_id=new.submission_id, from_id=old.submission_id
        )
    return MovedName(**vars(new), changed=True)


def unpromote(database: Database, name: str, settings: LifecycleSettings) -> RemovedName:
    with database.write(lock=LOCK) as connection:
        if old := _find(connection, check_name(name)):
            if step := steps.open_step(connection, old.name):
                _end_canary(connection, step, settings, "The name was removed.")
            _remove(connection, old, settings)
            message = f"The name {old.name} is removed."
            name_history.note(connection, old.name, "removed", message, to_id=None, from_id=old.submission_id)
    return RemovedName(name, changed=old is not None)


def _find(connection: sa.Connection, name: str) -> Name | None:
    row = connection.execute(names.select().where(sa.func.lower(names.c.name) == name.lower())).first()
    return Name(*row) if row else None


def _refuse_if_found_worse(
    connection: sa.Connection, name: str, submission_id: str, *, force: bool
) -> str | None:
    """Or a job that is retried, or that goes on to complete the release, would undo an automatic rollback.

    With `force`, return why it would have been refused.
    """
    last = name_history.last_about(connection, name, submission_id)
    if not last or (last.change, last.from_id, last.actor) != ("rolled_back", submission_id, steps.ACTOR):
        return None
    if not force:
        raise Conflict(f"{last.message} To release it anyway, promote it with --force.")
    return last.message


def _overridden(objections: list[str | None]) -> str | None:
    return " ".join(filter(None, objections)) or None


def _note_on_force(objections: list[str | None]) -> str:
    return f" Forced, despite this: {overrode}" if (overrode := _overridden(objections)) else ""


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
    ending = _for_a_while(protections.BY_NAME + old.name, f"It was promoted as {old.name}.", settings)
    protections.set_end(connection, old.submission_id, ending)
    connection.execute(names.delete().where(names.c.name == old.name))
    route_changes.note(connection)


def _end_canary(connection: sa.Connection, step: Step, settings: LifecycleSettings, reason: str) -> None:
    steps.end(connection, step)
    ending = _for_a_while(protections.BY_CANARY + step.name, f"It was a canary of {step.name}.", settings)
    protections.set_end(connection, step.canary_id, ending)
    name_history.note(
        connection,
        step.name,
        "rolled_back",
        f"The canary {step.canary_id} of {step.name} is rolled back. {reason}".strip(),
        to_id=step.stable_id,
        from_id=step.canary_id,
        evidence=steps.comparison_of(connection, step),
    )


def _for_a_while(holder: str, reason: str, settings: LifecycleSettings) -> Protection:
    """A model that loses its traffic stays protected: requests to it are under way, and a rollback needs it."""
    return Protection(holder, reason, now() + timedelta(hours=settings.rollback_hours))
