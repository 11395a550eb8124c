"""Profiles: one for each submission, target and run, every one kept."""

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import now, profiles, submissions
from modelyard.measure.profiling import stored_curves
from modelyard.measure.profiling.results import Level, Profile
from modelyard.submissions.stages import TaskRun, in_run, run_columns
from modelyard.submissions.submissions import Run

if TYPE_CHECKING:
    from modelyard.measure.profiling.regression import Comparison

_HEADLINE = ("latencies", "throughput_3p7s", "throughput_at_target")
_COMPLETE = profiles.c.completed_at.is_not(None)


def _of_task(task: TaskRun) -> sa.ColumnElement[bool]:
    return in_run(profiles, task.submission_id, task.run) & (profiles.c.target == task.target)


def begin(
    database: Database, task: TaskRun, engine: str | None, gpu_counts: dict[str, int], neighbours: int = 0
) -> list[Level]:
    """Return the levels that an earlier try finished."""
    with database.write(lock=task.submission_id) as connection:
        levels = connection.scalar(sa.select(profiles.c.levels).where(_of_task(task)))
        if levels is None:
            served = {"engine": engine, "gpu_counts": gpu_counts, "neighbours": neighbours}
            connection.execute(
                profiles.insert().values(
                    **run_columns(task), **served, target=task.target, started_at=now(), levels=[]
                )
            )
    return [Level(**level) for level in levels or ()]


def add_level(database: Database, task: TaskRun, level: Level) -> None:
    """A level that is already there is ignored, since a pod's log may be read twice."""
    new = level.model_dump(mode="json")
    with database.write(lock=task.submission_id) as connection:
        levels = connection.execute(sa.select(profiles.c.levels).where(_of_task(task))).scalar_one()
        if new not in levels:
            connection.execute(profiles.update().where(_of_task(task)).values(levels=[*levels, new]))


def complete(
    database: Database, task: TaskRun, profile: Profile, cost: float | None, comparison: "Comparison | None"
) -> None:
    """The first target's profile also becomes the record's headline."""
    result = profile.model_dump(mode="json")
    submission = submissions.c.submission_id == task.submission_id
    with database.write(lock=task.submission_id) as connection:
        connection.execute(
            profiles.update()
            .where(_of_task(task))
            .values(
                completed_at=now(),
                result=result,
                cost_per_1000_requests=cost,
                comparison=asdict(comparison) if comparison else None,
            )
        )
        targets = connection.execute(sa.select(submissions.c.targets).where(submission)).scalar_one()
        if targets[0] == task.target:
            headline = {name: result[name] for name in (*_HEADLINE, "latency_target")}
            connection.execute(submissions.update().where(submission).values(headline))
            stored_curves.replace(connection, task.submission_id, profile.latencies)


def is_complete(database: Database, task: TaskRun) -> bool:
    return bool(database.scalar(sa.select(sa.exists().where(_of_task(task), _COMPLETE))))


def gpu_counts(database: Database, task: TaskRun) -> dict[str, int]:
    return dict(database.scalar(sa.select(profiles.c.gpu_counts).where(_of_task(task))))


def metrics(database: Database, task: TaskRun) -> dict[str, Any]:
    result = database.scalar(sa.select(profiles.c.result).where(_of_task(task)))
    return {name: result[name] for name in _HEADLINE}


def previous(database: Database, task: TaskRun) -> Profile | None:
    same = (profiles.c.submission_id == task.submission_id) & (profiles.c.target == task.target)
    query = sa.select(profiles.c.result).where(same, _COMPLETE, ~_of_task(task))
    result = database.scalar(query.order_by(profiles.c.completed_at.desc()).limit(1))
    return Profile(**result) if result else None


def last_profiled(database: Database) -> dict[tuple[str, str], datetime]:
    keys = (profiles.c.submission_id, profiles.c.target)
    query = sa.select(*keys, sa.func.max(profiles.c.completed_at)).where(_COMPLETE).group_by(*keys)
    return {(submission_id, target): at for submission_id, target, at in database.rows(query)}


def profiled_targets(database: Database) -> list[str]:
    return database.scalars(sa.select(profiles.c.target).distinct())


def regressions(database: Database, run: Run) -> list[str]:
    query = sa.select(profiles.c.submission_id, profiles.c.target, profiles.c.comparison).where(
        profiles.c.dag_id == run.dag_id, profiles.c.run_id == run.run_id, profiles.c.comparison.is_not(None)
    )
    rows = database.rows(query.order_by(profiles.c.id))
    return [f"{who} on {target}: {found['summary']}" for who, target, found in rows if found["regressed"]]
