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
from tests.lifecycle.conftest import each_database  # noqa: F401
from tests.support.installations import job_for, submitted

SCORER = ServiceSpec("scorer-1", Role.SCORER, Owner("ours"), "cpu", "team/ranker", 512, 1, 1, 0)


@pytest.fixture
def scenario(each_database):  # noqa: F811
    return each_database


def use_scorer(scenario, submission_id):
    scenario.installation.services.use(job_for(submission_id), Purpose.REWARD, SCORER)


def test_a_service_lasts_until_its_last_user_stops(scenario):
    first, second, running = scenario.deployed(), scenario.deployed(), scenario.installation.platform.services
    for each in (first, second, second):
        use_scorer(scenario, each)
    stopping.deactivate(scenario.installation, first, "Stopped.")
    assert SCORER.name in running
    stopping.deactivate(scenario.installation, second, "Stopped.")
    assert running == {}


def test_a_stopped_submission_gets_no_service(scenario):
    model = submitted(scenario.installation)
    stopping.fail(scenario.installation, model, "Cancelled.")
    with pytest.raises(WrongStatus, match="became failed"):
        use_scorer(scenario, model)
    assert scenario.installation.platform.services == {}


def test_a_service_whose_user_stops_while_it_starts_is_deleted_again(scenario, monkeypatch):
    model, running = submitted(scenario.installation), scenario.installation.platform.services
    create = running.create
    monkeypatch.setattr(
        running, "create", lambda spec: (stopping.fail(scenario.installation, model, "No."), create(spec))
    )
    use_scorer(scenario, model)
    assert running == {}


def test_a_slow_deletion_holds_no_lock_and_a_new_user_waits_for_it(scenario, monkeypatch):
    leaving, running = submitted(scenario.installation), scenario.installation.platform.services
    use_scorer(scenario, leaving)
    deleting, may_end, delete = threading.Event(), threading.Event(), running.delete
    monkeypatch.setattr(running, "delete", lambda name: (deleting.set(), may_end.wait(30), delete(name)))
    with ThreadPoolExecutor(2) as threads:
        stopped = threads.submit(stopping.fail, scenario.installation, leaving, "Cancelled.")
        assert deleting.wait(30)
        arriving = threads.submit(use_scorer, scenario, submitted(scenario.installation))
        with pytest.raises(TimeoutError):
            arriving.result(0.5)
        may_end.set()
        stopped.result(), arriving.result()
    assert list(running) == [SCORER.name]


def test_a_killed_deleter_is_waited_for_only_until_its_lease_ends(scenario):
    until = tables.now() + timedelta(seconds=0.3)
    with scenario.database.write(lock="test") as connection:
        connection.execute(tables.deletions.insert().values(token="killed", subject="files", until=until))
    deletions.wait_for_deletions(scenario.database, "files")
    assert tables.now() >= until
