"""The rows of services, and of who uses each. A service is wanted while one of its uses has not ended."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from modelyard.db import route_changes
from modelyard.db.database import Database
from modelyard.db.tables import now, service_uses, services, submissions
from modelyard.platforms.interface import ServiceSpec
from modelyard.submissions.ownership import require_not_called_off
from modelyard.submissions.stages import TaskRun, run_columns
from modelyard.submissions.status import LIVE, Status, WrongStatus, lock_status
from modelyard.submissions.submissions import Run

_LOCK = "services"
_SPEC = TypeAdapter(ServiceSpec)
_ACTIVE = service_uses.c.ended_at.is_(None)
REPLICAS = sa.func.coalesce(submissions.c.replicas, submissions.c.default_replicas)
"""What a submission's service runs, the cap counts and the meter charges. Its pool's number is fixed with its GPUs."""


class Purpose(StrEnum):
    MODEL = "model"
    REWARD = "reward"
    SAFETY = "safety"
    PROFILE = "profile"


FOR_CHAT = (Purpose.MODEL, Purpose.REWARD)
"""These last while the submission is live. The others end with the task, or else the run, that began them."""


@dataclass(frozen=True)
class Use:
    submission_id: str
    purpose: Purpose
    run: Run
    service_name: str
    url: str | None
    """Once the service has been ready."""


def begin(database: Database, task: TaskRun, purpose: Purpose, spec: ServiceSpec) -> None:
    """Called before the service is started, so that it never runs without a row."""
    ours = (
        _ACTIVE & (service_uses.c.submission_id == task.submission_id) & (service_uses.c.purpose == purpose)
    )
    same = service_uses.c.service_name == spec.name
    with database.write(lock=_LOCK) as connection:
        status = lock_status(connection, task.submission_id)
        if status == Status.TORNDOWN or (status not in LIVE and purpose != Purpose.PROFILE):
            raise WrongStatus(f"{task.submission_id} became {status} before its service was started.")
        require_not_called_off(connection, task)
        in_use = connection.scalar(sa.select(is_used(spec.name)))
        if not (in_use and spec.room):  # A shared service stays as its first user described it.
            row = {"spec": asdict(spec)} | ({} if in_use else {"url": None})
            if not connection.execute(services.update().filter_by(name=spec.name).values(row)).rowcount:
                connection.execute(services.insert().values(name=spec.name, **row))
        if purpose != Purpose.PROFILE:  # Several profiles may run at once, but it has one model of each kind.
            connection.execute(service_uses.update().where(ours, ~same).values(ended_at=now()))
        if not connection.execute(service_uses.update().where(ours, same).values(run_columns(task))).rowcount:
            new = {"purpose": purpose, "service_name": spec.name, "started_at": now()}
            connection.execute(service_uses.insert().values(run_columns(task) | new))


def end(
    database: Database, submission_id: str, service_name: str, purpose: Purpose, run: Run | None = None
) -> None:
    """With `run`, a use that another run has begun since goes on."""
    this = service_uses.update().filter_by(
        submission_id=submission_id, service_name=service_name, purpose=purpose, **asdict(run) if run else {}
    )
    with database.write(lock=submission_id) as connection:
        connection.execute(this.where(_ACTIVE).values(ended_at=now()))


def active(
    database: Database, submission_id: str | None = None, purposes: Collection[Purpose] = tuple(Purpose)
) -> list[Use]:
    """A model's own service comes before its reward model's."""
    query = (
        sa.select(service_uses, services.c.url)
        .join_from(service_uses, services)
        .where(_ACTIVE, service_uses.c.purpose.in_(purposes))
    )
    if submission_id:
        query = query.where(service_uses.c.submission_id == submission_id)
    with database.read() as connection:
        return [
            Use(
                row.submission_id,
                Purpose(row.purpose),
                Run(row.dag_id, row.run_id),
                row.service_name,
                row.url,
            )
            for row in connection.execute(query.order_by(service_uses.c.purpose))
        ]


def ever_used_by(database: Database, submission_id: str) -> set[str]:
    query = sa.select(service_uses.c.service_name).filter_by(submission_id=submission_id)
    with database.read() as connection:
        return set(connection.scalars(query))


def is_used(service_name: str) -> sa.ColumnElement[bool]:
    return sa.exists().where(service_uses.c.service_name == service_name, _ACTIVE)


def has_shared_services(database: Database) -> bool:
    """Now or at any time before."""
    of_shared = sa.select(service_uses.c.id).join(submissions).where(submissions.c.serving == "shared")
    return bool(database.scalar(sa.select(of_shared.exists())))


def is_asked_for(service_name: str, served_model: str) -> sa.ColumnElement[bool]:
    return _users(service_name).where(submissions.c.service_name == served_model).exists()


def model_service(within: Database | sa.Connection, submission_id: str) -> str | None:
    query = sa.select(service_uses.c.service_name).filter_by(
        submission_id=submission_id, purpose=Purpose.MODEL
    )
    name: str | None = within.scalar(query.where(_ACTIVE))
    return name


def users(within: Database | sa.Connection, service_name: str) -> list[str]:
    """The submissions whose model it serves."""
    return sorted(within.scalars(_users(service_name)))


def served_models(database: Database, service_name: str) -> set[str]:
    return set(database.scalars(_users(service_name).with_only_columns(submissions.c.service_name)))


def _users(service_name: str) -> sa.Select[Any]:
    return (
        sa.select(submissions.c.submission_id)
        .join_from(service_uses, submissions)
        .where(service_uses.c.service_name == service_name, service_uses.c.purpose == Purpose.MODEL, _ACTIVE)
    )


def wanted_spec(within: Database | sa.Connection, name: str) -> ServiceSpec | None:
    """With as many replicas as its most demanding user asks for. A scorer and a profiler have one."""
    stored = within.scalar(sa.select(services.c.spec).where(services.c.name == name, is_used(name)))
    if not stored:
        return None
    return replace(
        _SPEC.validate_python(stored), replicas=max(replicas_asked(within, name).values(), default=1)
    )


def replicas_asked(within: Database | sa.Connection, service_name: str) -> dict[str, int]:
    """By each submission whose model it serves."""
    query = _users(service_name).add_columns(sa.func.coalesce(REPLICAS, 1))
    return dict(within.rows(query) if isinstance(within, Database) else within.execute(query).all())


def has_url(database: Database, name: str) -> bool:
    return bool(database.scalar(sa.select(services.c.url).filter_by(name=name)))


def set_url(database: Database, name: str, url: str) -> None:
    with database.write(lock=_LOCK) as connection:
        moving = services.update().where(services.c.name == name, services.c.url.is_distinct_from(url))
        if connection.execute(moving.values(url=url)).rowcount:
            route_changes.note(connection)
