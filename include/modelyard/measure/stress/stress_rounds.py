"""The rounds of a submission's stress checks."""

from typing import Any

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import now, stress_rounds
from modelyard.submissions.stages import TaskRun, run_columns


def add_round(database: Database, task: TaskRun, result: dict[str, Any]) -> None:
    with database.write(lock=task.submission_id) as connection:
        connection.execute(stress_rounds.insert().values(**run_columns(task), at=now(), result=result))


def has_passed(database: Database, task: TaskRun) -> bool:
    """Whether the newest round of this run passed."""
    query = (
        sa.select(stress_rounds.c.result).filter_by(**run_columns(task)).order_by(stress_rounds.c.id.desc())
    )
    newest = database.scalar(query.limit(1))
    return bool(newest and newest["passed"])
