"""Each stage's newest result, as JSON. A new stage stores its result here, and so needs no migration."""

from typing import Any

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import now, results
from modelyard.submissions.ownership import require_not_called_off
from modelyard.submissions.stages import TaskRun, run_columns


def save(database: Database, task: TaskRun, value: Any) -> None:
    with database.write(lock=task.submission_id) as connection:
        _remove(connection, task)
        connection.execute(
            results.insert().values(**run_columns(task), stage=task.stage, at=now(), value=value)
        )


def forget(database: Database, task: TaskRun) -> None:
    """For a stage that starts again, whose last result must not outlive a failure."""
    with database.write(lock=task.submission_id) as connection:
        _remove(connection, task)


def _remove(connection: sa.Connection, task: TaskRun) -> None:
    # A cancelled run that ends late must leave the result of the redeploy that followed it.
    require_not_called_off(connection, task)
    connection.execute(results.delete().filter_by(submission_id=task.submission_id, stage=task.stage))


def of_run(database: Database, task: TaskRun) -> Any:
    """The stage's result, if it was the task's run that stored it."""
    return database.scalar(sa.select(results.c.value).filter_by(**run_columns(task), stage=task.stage))


def latest(connection: sa.Connection, submission_id: str) -> dict[str, Any]:
    """By stage, in the order in which they were stored."""
    query = sa.select(results.c.stage, results.c.value).filter_by(submission_id=submission_id)
    return dict(connection.execute(query.order_by(results.c.at)).all())
