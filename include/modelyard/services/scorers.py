"""Which submission needs which shared scorer. A scorer is deleted with its last use."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import scorer_uses as uses
from modelyard.submissions.stages import TaskRun, run_columns
from modelyard.submissions.submissions import Run

Purpose = Literal["reward", "safety"]
_LOCK = "scorers"


@dataclass(frozen=True)
class Use:
    submission_id: str
    purpose: Purpose
    run: Run


def _one(submission_id: str, purpose: Purpose) -> sa.ColumnElement[bool]:
    return (uses.c.submission_id == submission_id) & (uses.c.purpose == purpose)


def claim(database: Database, job: TaskRun, purpose: Purpose, service_name: str) -> None:
    """Called before the service is created, so that it never exists unaccounted for."""
    with database.write(lock=_LOCK) as connection:
        url = connection.scalar(sa.select(sa.func.max(uses.c.url)).where(uses.c.service_name == service_name))
        connection.execute(uses.delete().where(_one(job.submission_id, purpose)))
        connection.execute(
            uses.insert().values(**run_columns(job), purpose=purpose, service_name=service_name, url=url)
        )


def set_url(database: Database, service_name: str, url: str) -> None:
    with database.write(lock=_LOCK) as connection:
        connection.execute(uses.update().where(uses.c.service_name == service_name).values(url=url))


def find(database: Database, submission_id: str, purpose: Purpose) -> tuple[str, str] | None:
    """The scorer's name and URL, once it has been ready."""
    query = sa.select(uses.c.service_name, uses.c.url).where(_one(submission_id, purpose))
    with database.read() as connection:
        row = connection.execute(query).first()
    return (row.service_name, row.url) if row and row.url else None


def all_uses(database: Database) -> list[Use]:
    with database.read() as connection:
        rows = connection.execute(uses.select()).all()
    return [Use(row.submission_id, row.purpose, Run(row.dag_id, row.run_id)) for row in rows]


def drop(database: Database, submission_id: str, purpose: Purpose) -> None:
    with database.write(lock=_LOCK) as connection:
        connection.execute(uses.delete().where(_one(submission_id, purpose)))


def delete_unused(database: Database, names: Collection[str], delete: Callable[[str], None]) -> list[str]:
    """Deletes under the lock, so that nobody claims a scorer that is on its way out."""
    with database.write(lock=_LOCK) as connection:
        unused = sorted(set(names).difference(connection.scalars(sa.select(uses.c.service_name))))
        for name in unused:
            delete(name)
    return unused
