"""When each stage ran, and how it ended."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from modelyard.artifacts.references import IS_BUILDING
from modelyard.db.database import Database
from modelyard.db.tables import now, stages
from modelyard.platforms.interface import Owner
from modelyard.submissions.submissions import Run

KILLED = "The task exited without reporting an error: it was killed or marked failed, or lost its worker."
_MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class TaskRun:
    """One try at one stage of one submission."""

    submission_id: str
    run: Run
    stage: str
    attempt: int = 1
    target: str | None = None
    restarted_at: datetime | None = None
    """When somebody cleared this run or triggered it by hand, if they did."""

    def owner(self, installation_id: str) -> Owner:
        """For what must not outlive the run."""
        return Owner(installation_id, self.submission_id, self.run.dag_id, self.run.run_id)


def run_of(owner: Owner) -> Run:
    return Run(owner.dag_id or "", owner.run_id or "")


def in_run(table: sa.Table, submission_id: str, run: Run) -> sa.ColumnElement[bool]:
    return sa.and_(
        table.c.submission_id == submission_id, table.c.dag_id == run.dag_id, table.c.run_id == run.run_id
    )


def run_columns(task: TaskRun) -> dict[str, str]:
    return {"submission_id": task.submission_id, "dag_id": task.run.dag_id, "run_id": task.run.run_id}


def _tries(task: TaskRun) -> sa.ColumnElement[bool]:
    return in_run(stages, task.submission_id, task.run) & (stages.c.stage == task.stage)


def start(database: Database, task: TaskRun) -> None:
    """A task that resumes after a deferral keeps its first start."""
    with database.write(lock=task.submission_id) as connection:
        _close(connection, _tries(task) & (stages.c.attempt < task.attempt), KILLED)
        if not connection.scalar(
            sa.select(sa.exists().where(_tries(task), stages.c.attempt == task.attempt))
        ):
            connection.execute(
                stages.insert().values(
                    **run_columns(task),
                    stage=task.stage,
                    attempt=task.attempt,
                    state="running",
                    started_at=now(),
                )
            )


def end(database: Database, task: TaskRun, error: str | None = None) -> None:
    outcome = {"state": "failed", "error": _storable(error)} if error else {"state": "success", "error": None}
    with database.write(lock=task.submission_id) as connection:
        this = _tries(task) & (stages.c.attempt == task.attempt)
        connection.execute(stages.update().where(this).values(ended_at=now(), **outcome))


def _storable(error: str) -> str:
    """A team's step may say anything, and PostgreSQL takes neither NUL nor half of a surrogate pair."""
    return error[:_MAX_ERROR_LENGTH].replace("\0", "").encode(errors="replace").decode()


def close_run(database: Database, submission_id: str, run: Run, error: str = KILLED) -> None:
    """Mark what still counts as running in a run that is over. When it stopped stays unknown."""
    with database.write(lock=submission_id) as connection:
        _close(connection, in_run(stages, submission_id, run), error)


def _close(connection: sa.Connection, which: sa.ColumnElement[bool], error: str) -> None:
    connection.execute(
        stages.update().where(which, stages.c.state == "running").values(state="failed", error=error)
    )


def errors(database: Database, submission_id: str, run: Run) -> dict[str, str]:
    """The cause for each stage whose last try failed, in the order in which they ran."""
    query = sa.select(stages.c.stage, stages.c.error).where(in_run(stages, submission_id, run))
    last = dict(database.rows(query.order_by(stages.c.started_at)))
    return {stage: error for stage, error in last.items() if error}


def succeeded(database: Database, submission_id: str, run: Run) -> set[str]:
    """The stages whose last try in this run succeeded."""
    query = sa.select(stages.c.stage, stages.c.state).where(in_run(stages, submission_id, run))
    last = dict(database.rows(query.order_by(stages.c.attempt)))
    return {stage for stage, state in last.items() if state == "success"}


def building(database: Database) -> list[TaskRun]:
    """The tasks whose job may be writing an artifact."""
    return _tasks(database, IS_BUILDING)


def under_way(database: Database) -> list[TaskRun]:
    return _tasks(database, stages.c.state == "running")


def _tasks(database: Database, condition: sa.ColumnElement[bool]) -> list[TaskRun]:
    rows = database.rows(stages.select().where(condition))
    return [TaskRun(row.submission_id, Run(row.dag_id, row.run_id), row.stage, row.attempt) for row in rows]


def last_activity(database: Database, submission_id: str, run: Run) -> datetime | None:
    latest = sa.func.max(sa.func.coalesce(stages.c.ended_at, stages.c.started_at))
    found: datetime | None = database.scalar(sa.select(latest).where(in_run(stages, submission_id, run)))
    return found
