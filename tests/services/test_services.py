"""Services as rows: what is started, what is deleted, and what happens when the two meet."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from modelyard.db import deletions, tables
from modelyard.lifecycle import stopping
from modelyard.platforms.interface import Owner, Role, ServiceSpec
from modelyard.services.uses import Purpose
from modelyard.submissions.status import WrongStatus
from tests.lifecycle.conftest import any_yard  # noqa: F401
from tests.support.installations import job_for, submitted

SCORER = ServiceSpec("scorer-1", Role.SCORER, Owner("yard"), "cpu", "team/ranker", 512, 1, 1, 0)


@pytest.fixture
def yard(any_yard):  # noqa: F811
    return any_yard


def use_scorer(yard, submission_id):
    yard.installation.services.use(job_for(submission_id), Purpose.REWARD, SCORER)


def test_a_service_lasts_until_its_last_user_stops(yard):
    first, second, running = yard.deployed(), yard.deployed(), yard.installation.platform.services
    for each in (first, second, second):
        use_scorer(yard, each)
    stopping.deactivate(yard.installation, first, "Stopped.")
    assert SCORER.name in running
    stopping.deactivate(yard.installation, second, "Stopped.")
    assert running == {}


def test_a_stopped_submission_gets_no_service(yard):
    model = submitted(yard.installation)
    stopping.fail(yard.installation, model, "Cancelled.")
    with pytest.raises(WrongStatus, match="became failed"):
        use_scorer(yard, model)
    assert yard.installation.platform.services == {}


def test_a_service_whose_user_stops_while_it_starts_is_deleted_again(yard, monkeypatch):
    model, running = submitted(yard.installation), yard.installation.platform.services
    create = running.create
    monkeypatch.setattr(
        running, "create", lambda spec: (stopping.fail(yard.installation, model, "No."), create(spec))
    )
    use_scorer(yard, model)
    assert running == {}


def test_a_slow_deletion_holds_no_lock_and_a_new_user_waits_for_it(yard, monkeypatch):
    leaving, running = submitted(yard.installation), yard.installation.platform.services
    use_scorer(yard, leaving)
    deleting, may_end, delete = threading.Event(), threading.Event(), running.delete
    monkeypatch.setattr(running, "delete", lambda name: (deleting.set(), may_end.wait(30), delete(name)))
    with ThreadPoolExecutor(2) as threads:
        stopped = threads.submit(stopping.fail, yard.installation, leaving, "Cancelled.")
        assert deleting.wait(30)
        arriving = threads.submit(use_scorer, yard, submitted(yard.installation))
        with pytest.raises(TimeoutError):
            arriving.result(0.5)
        may_end.set()
        stopped.result(), arriving.result()
    assert list(running) == [SCORER.name]


def test_a_killed_deleter_is_waited_for_only_until_its_lease_ends(yard):
    until = tables.now() + timedelta(seconds=0.3)
    with yard.database.write(lock="test") as connection:
        connection.execute(tables.deletions.insert().values(token="killed", subject="files", until=until))
    deletions.wait_for_deletions(yard.database, "files")
    assert tables.now() >= until
