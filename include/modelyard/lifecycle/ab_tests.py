"""The queue of A/B tests. A test protects its models while it runs."""

from dataclasses import dataclass, fields

import sqlalchemy as sa

from modelyard.db import tables
from modelyard.db.database import Database
from modelyard.db.paging import read_page
from modelyard.db.tables import ab_tests, now
from modelyard.errors import Missing
from modelyard.lifecycle import protections, stopping
from modelyard.lifecycle.decisions import AbTestState, Protection, StoredAbTest
from modelyard.lifecycle.minimum import require_minimum, score_of
from modelyard.lifecycle.requests import AbTest, check_name, is_name
from modelyard.measure.safety.minimum import meets_minimum
from modelyard.ranking import battles
from modelyard.settings.schema import Settings
from modelyard.submissions.status import SERVING, Status, WrongStatus, lock_status

# Rating also writes several submissions' rows at once. Under locks of their own, the two could deadlock.
_LOCK = battles.LOCK
_TESTS = sa.select(*(ab_tests.c[field.name] for field in fields(StoredAbTest)))


@dataclass(frozen=True, kw_only=True)
class AddedAbTest(StoredAbTest):
    changed: bool


@dataclass(frozen=True, kw_only=True)
class EndedAbTest(StoredAbTest):
    changed: bool
    deactivated: list[str]
    """By this call. Their services are the caller's to remove."""


@dataclass(frozen=True)
class AbTestPage:
    ab_tests: list[StoredAbTest]
    total: int


def queue(database: Database) -> list[StoredAbTest]:
    """Those that wait or run, oldest first."""
    query = _TESTS.where(ab_tests.c.state != "ended").order_by(ab_tests.c.id)
    return [StoredAbTest(*row) for row in database.rows(query)]


def page(
    database: Database, *, state: AbTestState | None = None, limit: int | None = None, offset: int = 0
) -> AbTestPage:
    """Newest first."""
    query = _TESTS.where(ab_tests.c.state == state) if state else _TESTS
    rows, total = read_page(database, query.order_by(ab_tests.c.id.desc()), limit, offset)
    return AbTestPage([StoredAbTest(*row) for row in rows], total)


def load(database: Database, name: str) -> StoredAbTest:
    with database.read() as connection:
        return _require(connection, name)


def add(database: Database, test: AbTest, settings: Settings) -> AddedAbTest:
    changed = _enqueue(database, test, settings.family_friendly.minimum)
    _start_queued(database, settings)
    return AddedAbTest(**vars(load(database, test.name)), changed=changed)


def end_by_hand(database: Database, name: str, settings: Settings) -> EndedAbTest:
    ended = end(database, name, "Ended by hand.")
    _start_queued(database, settings)
    return ended


def _start_queued(database: Database, settings: Settings) -> None:
    """Each starts only if its models serve and a place is free."""
    for test in queue(database):
        if test.state == "queued":
            start(database, test.name, settings)


def _enqueue(database: Database, test: AbTest, minimum: float | None) -> bool:
    """A model that does not serve yet may be queued: the test starts only once it has met the `minimum`."""
    with database.write(lock=_LOCK) as connection:
        if known := _find(connection, check_name(test.name)):
            if known.state == "ended":
                raise WrongStatus(f"The A/B test {test.name} has ended. To run it again, choose a new name.")
            if any(getattr(known, name) != value for name, value in test):
                raise WrongStatus(f"Another A/B test is named {test.name}. Choose a new name.")
            return False
        for submission_id in test.submissions:
            if lock_status(connection, submission_id) == Status.TORNDOWN:
                raise WrongStatus(f"{submission_id} is torn down. Resubmit it, and test the new submission.")
            require_minimum(connection, submission_id, minimum)
        note = "It starts when all of its models serve and a place is free."
        connection.execute(ab_tests.insert().values(**dict(test), state="queued", note=note, added_at=now()))
    return True


def start(database: Database, name: str, settings: Settings) -> bool:
    """Protects all of its models or none. What was decided on is checked again, now that it cannot change."""
    minimum = settings.family_friendly.minimum
    with database.write(lock=_LOCK) as connection:
        test = _require(connection, name)
        running = connection.execute(sa.select(sa.func.count()).where(ab_tests.c.state == "running"))
        if test.state != "queued" or running.scalar_one() >= settings.lifecycle.ab_tests_at_once:
            return False
        if any(lock_status(connection, each) not in SERVING for each in test.submissions):
            return False
        if not all(meets_minimum(score_of(connection, each), minimum) for each in test.submissions):
            return False
        protection = Protection(protections.BY_AB_TEST + name, f"In A/B test {name}.", None)
        for submission_id in test.submissions:
            protections.add(connection, submission_id, protection)
        _update(connection, name, state="running", started_at=now(), note="Its models are protected.")
    return True


def end(database: Database, name: str, reason: str) -> EndedAbTest:
    """A model that something else protects too is neither released nor deactivated."""
    with database.write(lock=_LOCK) as connection:
        if (test := _require(connection, name)).state == "ended":
            return EndedAbTest(**vars(test), changed=False, deactivated=[])
        stopped, kept = _release(connection, test) if test.state == "running" else ([], [])
        if stopped:
            reason += f" It deactivated {', '.join(stopped)}."
        if kept:
            reason += f" Another protection keeps {', '.join(kept)} serving."
        _update(connection, name, state="ended", ended_at=now(), note=reason)
        return EndedAbTest(**vars(_require(connection, name)), changed=True, deactivated=stopped)


def _release(connection: sa.Connection, test: StoredAbTest) -> tuple[list[str], list[str]]:
    """Of the serving models that it names to be deactivated, return those that stop and those that stay."""
    named = [each for each in test.deactivate if lock_status(connection, each) in SERVING]
    ours = tables.protections.c.holder == protections.BY_AB_TEST + test.name
    reason = f"A/B test {test.name} has ended."
    for submission_id in test.submissions:
        protections.remove(connection, submission_id, ours)
        if submission_id in named and not protections.protections_of(connection, submission_id):
            stopping.mark(connection, submission_id, Status.INACTIVE, reason, even_if_protected=True)
        protections.release(connection, submission_id, ours, reason)
    kept = [each for each in named if lock_status(connection, each) in SERVING]
    return [each for each in named if each not in kept], kept


def _find(connection: sa.Connection, name: str) -> StoredAbTest | None:
    row = connection.execute(_TESTS.where(ab_tests.c.name == name)).first()
    return StoredAbTest(*row) if row else None


def _require(connection: sa.Connection, name: str) -> StoredAbTest:
    if not is_name(name) or not (test := _find(connection, name)):
        raise Missing(f"There is no A/B test {name[:70]!r}. `modelyard ab-test list` shows the names.")
    return test


def _update(connection: sa.Connection, name: str, **values: object) -> None:
    connection.execute(ab_tests.update().where(ab_tests.c.name == name).values(values))
