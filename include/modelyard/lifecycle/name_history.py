"""Every change of a name, with who made it."""

import sqlalchemy as sa

from modelyard.actor import current_actor
from modelyard.canaries.figures import Comparison
from modelyard.db.database import Database
from modelyard.db.tables import name_history, names, now
from modelyard.submissions.record import NameChange, NameChangeKind


def note(
    connection: sa.Connection,
    name: str,
    change: NameChangeKind,
    message: str,
    *,
    to_id: str | None,
    from_id: str | None,
    evidence: Comparison | None = None,
) -> None:
    """Traffic moves to `to_id` from `from_id`, and the entry is in the records of both."""
    connection.execute(
        name_history.insert().values(
            name=name,
            change=change,
            message=message,
            to_id=to_id,
            from_id=from_id,
            evidence=evidence and evidence.model_dump(mode="json"),
            actor=current_actor(),
            at=now(),
        )
    )


def _of(name: str) -> sa.ColumnElement[bool]:
    return sa.func.lower(name_history.c.name) == name.lower()


def last_about(connection: sa.Connection, name: str, submission_id: str) -> NameChange | None:
    about = (name_history.c.to_id == submission_id) | (name_history.c.from_id == submission_id)
    query = name_history.select().where(_of(name), about).order_by(name_history.c.id.desc())
    row = connection.execute(query.limit(1)).mappings().first()
    return NameChange.model_validate(dict(row)) if row else None


def newest(connection: sa.Connection, name: str, limit: int) -> list[NameChange]:
    query = name_history.select().where(_of(name)).order_by(name_history.c.id.desc()).limit(limit)
    return [NameChange.model_validate(dict(row)) for row in connection.execute(query).mappings()]


def removed(database: Database, limit: int) -> list[NameChange]:
    """The last change of each name that is gone, newest first."""
    folded = sa.func.lower(name_history.c.name)
    last = sa.select(sa.func.max(name_history.c.id)).group_by(folded)
    last = last.where(folded.not_in(sa.select(sa.func.lower(names.c.name))))
    query = name_history.select().where(name_history.c.id.in_(last.correlate(None)))
    rows = database.rows(query.order_by(name_history.c.id.desc()).limit(limit))
    return [NameChange.model_validate(row._asdict()) for row in rows]
