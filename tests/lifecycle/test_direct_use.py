"""A model that applications call straight at its endpoint is not idle."""

import pytest

from modelyard.db import tables
from modelyard.lifecycle import direct_use, protections, scheduled_pass
from modelyard.lifecycle.requests import ProtectionRequest
from modelyard.pipeline.finish import finish
from modelyard.submissions import stages, submissions
from tests.lifecycle.scenario import Replica, age
from tests.support.installations import job_for


@pytest.fixture
def model(scenario):
    """Its run has ended, after a stress check of 40 requests."""
    model = scenario.deployed()
    scenario.set_replicas(model, Replica(finished=40, started=1))
    finish(scenario.installation, model, job_for(model).run, [])
    return model


def after(scenario, hours):
    age(scenario.installation, hours)
    return [action for action, _ in scenario.run_lifecycle()]


def use_replicas(scenario, model, *replicas):
    submissions.update(scenario.database, model, replicas=len(replicas))
    scenario.set_replicas(model, *replicas)


def test_an_unused_model_goes_after_idle_hours_in_spite_of_its_stress_check(scenario, model):
    assert after(scenario, 72) == ["deactivate"]


@pytest.mark.parametrize(
    "replica",
    [
        pytest.param(Replica(finished=41, started=1), id="one more request"),
        pytest.param(Replica(finished=40, started=2), id="as many since a restart"),
        pytest.param(Replica(finished=3, started=None), id="fewer, and no start time"),
        pytest.param(Replica(finished=0, started=2), id="a restart that may hide requests"),
    ],
)
def test_idle_hours_count_from_the_last_sign_of_a_request(scenario, model, replica):
    scenario.set_replicas(model, replica)
    assert [after(scenario, hours) for hours in (72, 71, 1)] == [[], [], ["deactivate"]]


def test_use_while_it_was_protected_does_not_count_again_afterwards(scenario, model):
    protections.protect(scenario.database, model, ProtectionRequest())
    scenario.set_replicas(model, Replica(finished=41, started=1))
    assert after(scenario, 1) == []
    protections.unprotect(scenario.database, model)
    assert after(scenario, 72) == ["deactivate"]


def test_a_request_under_way_counts(scenario, model):
    scenario.set_replicas(model, Replica(finished=40, started=1, running=1))
    assert after(scenario, 72) == []


def test_an_unused_model_goes_although_it_keeps_restarting(scenario, model):
    steps = []
    for started in range(2, 6):
        scenario.set_replicas(model, Replica(finished=0, started=started))
        steps += after(scenario, 24)
    assert steps == ["deactivate"]


@pytest.mark.parametrize("starts", [(1, 2, 3), (None, None, None)])
def test_each_replica_behind_the_address_counts(scenario, model, starts):
    replicas = [Replica(finished, started) for finished, started in zip((40, 7, 7), starts, strict=True)]
    use_replicas(scenario, model, *replicas)
    assert after(scenario, 1) == []
    replicas[1].finished += 1
    assert [after(scenario, hours) for hours in (72, 71, 1)] == [[], [], ["deactivate"]]


def test_a_replica_that_is_never_reached_may_be_in_use(scenario, model):
    only = Replica(finished=40, started=1)
    use_replicas(scenario, model, only, only)
    assert after(scenario, 72) == ["warn"]


@pytest.mark.parametrize("answer", [(404, "Not found"), (200, "<html>Sign in</html>")])
def test_a_model_whose_counters_cannot_be_read_stays_and_the_pass_says_why(scenario, model, answer):
    scenario.set_replicas(model, Replica(answer=answer))
    assert after(scenario, 71) == []
    assert after(scenario, 1) == ["warn"]
    assert "/metrics" in scheduled_pass.plan(scenario.installation, dry_run=True).steps[0].reason
    assert scenario.statuses(model) == ["deployed"]


def test_a_service_that_stays_down_is_not_in_use(scenario, model):
    scenario.set_replicas(model, Replica(answer=(503, "No healthy upstream")))
    scenario.installation.platform.services.clear()
    assert [after(scenario, 72) for _ in range(2)] == [[], ["deactivate"]]


def test_a_model_from_before_the_upgrade_gets_idle_hours_from_its_first_reading(scenario):
    scenario.set_replicas(scenario.deployed(), Replica(finished=0, started=1))
    assert [after(scenario, hours) for hours in (500, 71, 1)] == [[], [], ["deactivate"]]


@pytest.mark.parametrize(("by_users", "steps"), [(0, ["deactivate"]), (1, [])])
def test_a_later_safety_score_is_no_use_and_hides_none(scenario, model, by_users, steps):
    installation, task = scenario.installation, job_for(model, "family_friendly")
    age(installation, 72)
    scenario.set_replicas(model, replica := Replica(finished=40 + by_users, started=1))
    stages.start(scenario.database, task)
    with direct_use.own_requests(installation.services, installation.settings, model):
        replica.finished += 5
        assert after(scenario, 0) == []
        replica.finished += 5
    stages.end(scenario.database, task)
    assert after(scenario, 0) == steps


def test_a_dry_run_sees_the_use_and_stores_nothing(scenario, model):
    def rows():
        with scenario.database.read() as connection:
            return [connection.execute(table.select()).all() for table in tables.metadata.sorted_tables]

    scenario.set_replicas(model, Replica(finished=41, started=1))
    age(scenario.installation, 72)
    before = rows()
    assert scheduled_pass.plan(scenario.installation, dry_run=True).steps == []
    assert rows() == before
    assert submissions.load(scenario.database, model).status == "deployed"
