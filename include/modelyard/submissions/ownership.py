"""One run at a time owns a pending submission. It changes hands by compare-and-set."""

from collections.abc import Sequence
from dataclasses import asdict

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import now, submissions
from modelyard.errors import NonRetryableError
from modelyard.steps.settings import Step
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import LIVE, Status, change_status, lock_status
from modelyard.submissions.submissions import Run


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
