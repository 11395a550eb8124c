"""Which runs may work on a submission.

One run at a time owns a pending submission, which changes hands by compare-and-set. A stop calls off every run
that began before it, so that none goes on beside a redeploy.
"""

from collections.abc import Sequence
from dataclasses import asdict

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import now, stages, submissions
from modelyard.errors import NonRetryableError
from modelyard.steps.settings import Step
from modelyard.submissions.stages import TaskRun, in_run
from modelyard.submissions.status import LIVE, Status, WrongStatus, change_status, lock_status
from modelyard.submissions.submissions import Run


class CalledOff(WrongStatus):
    """The submission was stopped after the task's run began."""


def owner_of(connection: sa.Connection, submission_id: str) -> Run:
    """Locks the row, so that the answer holds until the transaction ends."""
    lock_status(connection, submission_id)
    query = sa.select(submissions.c.dag_id, submissions.c.run_id).filter_by(submission_id=submission_id)
    return Run(*connection.execute(query).one())


def make_pending(
    connection: sa.Connection, submission_id: str, reason: str, owner: Run, steps: Sequence[Step]
) -> None:
    """In one transaction, or the reaper could see it pending with a run that ended long ago."""
    change_status(connection, submission_id, Status.PENDING, reason)
    this = submissions.c.submission_id == submission_id
    shape = connection.execute(sa.select(submissions.c.shape).where(this)).scalar_one()
    shape |= {"steps": [step.model_dump(mode="json") for step in steps]}
    connection.execute(submissions.update().where(this).values(shape=shape, **asdict(owner)))


def claim(database: Database, task: TaskRun, steps: Sequence[Step]) -> None:
    """Make the task's run the submission's owner. Fail if the submission was stopped, or another run owns it.

    Only a run that was triggered or cleared after the last change takes over, so none undoes a cancellation.
    """
    submission_id, this = task.submission_id, submissions.c.submission_id == task.submission_id
    with database.write(lock=submission_id) as connection:
        owner = owner_of(connection, submission_id)
        status, *changes = connection.execute(
            sa.select(*submissions.c["status", "status_at", "claimed_at"]).where(this)
        ).one()
        is_newer = task.restarted_at is not None and task.restarted_at > max(filter(None, changes))
        if status == Status.FAILED and is_newer:
            make_pending(connection, submission_id, f"Started again at {task.stage}.", task.run, steps)
        elif status not in LIVE:
            raise NonRetryableError(
                f"{submission_id} is {status}. `modelyard redeploy` brings back one that has its files."
            )
        elif status == Status.PENDING and owner != task.run:
            if not is_newer:
                raise NonRetryableError(
                    f"The run {owner.run_id} of {owner.dag_id} has taken {submission_id} over. Follow that one."
                )
            connection.execute(submissions.update().where(this).values(claimed_at=now(), **asdict(task.run)))


def why_called_off(
    within: Database | sa.Connection, task: TaskRun, when: str = "during this run"
) -> str | None:
    query = sa.select(*submissions.c["status", "status_reason", "called_off_at", "dag_id", "run_id"])
    query = query.filter_by(submission_id=task.submission_id)
    row = within.first(query) if isinstance(within, Database) else within.execute(query).first()
    if not (row and row.called_off_at) or (task.restarted_at and task.restarted_at > row.called_off_at):
        return None
    if row.status not in LIVE:
        return f"{task.submission_id} became {row.status} {when}. {row.status_reason}"
    if task.run == Run(row.dag_id, row.run_id):
        return None
    return f"The run {row.run_id} of {row.dag_id} has taken {task.submission_id} over. Follow that one."


def require_not_called_off(within: Database | sa.Connection, task: TaskRun) -> None:
    if why := why_called_off(within, task):
        raise CalledOff(why)


def is_job_called_off(database: Database, submission_id: str, run: Run) -> bool:
    """Whether the submission has been stopped, and no task of the job's run that began since is at work."""
    at_work = sa.exists().where(
        in_run(stages, submission_id, run),
        stages.c.state == "running",
        stages.c.started_at > submissions.c.called_off_at,
    )
    query = sa.select(submissions.c.called_off_at.is_not(None) & ~at_work)
    return bool(database.scalar(query.where(submissions.c.submission_id == submission_id)))
