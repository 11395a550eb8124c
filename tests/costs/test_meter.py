from dataclasses import replace

import pytest

from modelyard.db import tables
from modelyard.lifecycle import gpu_queue, reaper, stopping
from modelyard.pipeline import quantize
from modelyard.platforms.interface import JobUsage, Role
from modelyard.services import services, uses
from modelyard.submissions.records import shown_record
from tests.costs.conftest import on_each_database, serve, set_price
from tests.support.installations import job_for, submitted


def totals(scenario, submission_id):
    record = shown_record(scenario.database, submission_id, scenario.installation.settings)
    return record.gpu_hours, record.cost


@on_each_database
def test_a_service_counts_while_it_runs_and_until_it_is_deleted(scenario, clock):
    model = serve(scenario)
    clock.advance(3)
    assert totals(scenario, model) == (3, 1.5)
    clock.advance(1)
    stopping.deactivate(scenario.installation, model, "Enough.")
    clock.advance(10)
    assert scenario.record(model)["gpu_usage"] == [
        {"stage": "serving", "pool": "cpu", "gpu_hours": 4, "cost": 2}
    ]


def test_scaling_changes_the_count_from_then_on(scenario, clock):
    model, installation = serve(scenario), scenario.installation
    for replicas in (3, 2):
        clock.advance(1)
        gpu_queue.set_replicas(scenario.database, model, replicas, installation.settings)
        installation.services.reconcile(*installation.services.for_chat(model))
    clock.advance(1)
    assert totals(scenario, model) == (1 + 3 + 2, 3)


def test_a_neighbour_does_not_pay_for_anothers_replicas(scenario, clock):
    production, installation = serve(scenario), scenario.installation
    candidate, (name,) = submitted(installation), installation.services.for_chat(production)
    uses.begin(scenario.database, job_for(candidate), uses.Purpose.MODEL, installation.services.wanted(name))
    gpu_queue.set_replicas(scenario.database, production, 3, installation.settings)
    installation.services.reconcile(name)
    clock.advance(2)
    assert [totals(scenario, each)[0] for each in (production, candidate)] == [5, 1]


def test_a_laptop_charges_its_cpu_whatever_the_target(scenario, clock):
    model = serve(scenario, targets=["a100"])
    clock.advance(2)
    assert totals(scenario, model) == (2, 1)


def test_a_new_price_leaves_the_past_alone(scenario, clock):
    model = serve(scenario)
    clock.advance(2)
    set_price(scenario, "cpu", 10)
    scenario.installation.services.record_gpus()
    clock.advance(1)
    assert totals(scenario, model) == (3, 11)


def test_hours_have_no_cost_until_their_pool_has_a_price(scenario, clock):
    set_price(scenario, "cpu", None)
    model = serve(scenario)
    clock.advance(2)
    assert totals(scenario, model) == (2, None)
    set_price(scenario, "cpu", 3)
    assert totals(scenario, model) == (2, 6)


def test_a_lost_service_counts_until_it_was_last_seen_and_again_once_restored(scenario, clock, monkeypatch):
    monkeypatch.setattr(services, "require_manifest", lambda *_: None)
    model, installation = serve(scenario), scenario.installation
    clock.advance(2)
    installation.services.record_gpus()
    installation.platform.services.clear()
    clock.advance(50)
    installation.services.record_gpus()
    assert totals(scenario, model) == (2, 1)

    assert installation.services.reconcile(*installation.services.for_chat(model))
    clock.advance(1)
    assert totals(scenario, model) == (3, 1.5)


def test_a_service_that_a_killed_task_left_counts_until_the_reaper_deletes_it(scenario, clock):
    model = serve(scenario)
    clock.advance(1)
    stopping.mark(scenario.database, model, stopping.Status.INACTIVE, "The task got no further.")
    clock.advance(2)
    assert reaper.reap(scenario.installation, lambda run: "ended")["services"]
    clock.advance(10)
    assert totals(scenario, model) == (3, 1.5)


def test_the_reaper_meters_each_service_once(scenario, clock, monkeypatch):
    installation, metered = scenario.installation, []
    (name,) = installation.services.for_chat(serve(scenario))
    monkeypatch.setattr(type(installation.meter), "service_runs", lambda _, spec: metered.append(spec.name))
    reaper.reap(installation, lambda run: "ended")
    assert metered == [name]


def test_a_scorer_is_divided_among_those_who_use_it(scenario, clock):
    first, installation = serve(scenario), scenario.installation
    second = submitted(installation)
    scorer = uses.wanted_spec(scenario.database, *installation.services.for_chat(first))
    scorer = replace(scorer, name="scorer", role=Role.SCORER)
    for model in (first, second):
        installation.services.use(job_for(model), uses.Purpose.SAFETY, scorer)
        clock.advance(2)
    for model in (first, second):
        installation.services.release(model, uses.Purpose.SAFETY, "scorer")
    stages = [
        {each["stage"]: each["gpu_hours"] for each in scenario.record(m)["gpu_usage"]}
        for m in (first, second)
    ]
    assert stages == [{"serving": 4, "safety": 3}, {"safety": 1}]


def test_each_try_of_a_job_counts_also_one_that_fails(scenario, clock, monkeypatch):
    installation, before_the_end = scenario.installation, []
    model = submitted(installation)

    def run(job, on_line):
        clock.advance(1)
        on_line()
        before_the_end.append(totals(scenario, model)[0])  # What a SIGKILL would leave.
        clock.advance(1)
        raise OSError("No space left")

    monkeypatch.setattr(quantize, "now", clock)
    monkeypatch.setattr(installation.platform.jobs, "run", run)
    for attempt in (1, 2):
        with pytest.raises(OSError, match="No space"):
            quantize.quantize(installation, job_for(model, attempt=attempt, target="cpu"))
    assert before_the_end == [1, 3]
    assert totals(scenario, model) == (4, 2)


@on_each_database
def test_an_older_look_at_a_job_does_not_shorten_it(scenario, clock):
    model, since = submitted(scenario.installation), clock()
    looks = []
    for _ in range(2):
        clock.advance(1)
        looks.append(JobUsage("pod", model, "quantize", "cpu", 2, since, clock()))
    scenario.installation.meter.jobs_ran([*looks, looks[0]])
    assert totals(scenario, model) == (4, 2)


def test_a_submission_older_than_the_recording_has_known_parts_and_no_totals(scenario, clock):
    older = serve(scenario)
    with scenario.database.write(lock="test") as connection:
        connection.execute(tables.installation.update().values(gpus_unknown_before=tables.now()))
    newer = serve(scenario)
    clock.advance(2)
    assert [totals(scenario, each) for each in (older, newer)] == [(None, None), (2, 1)]
    assert scenario.record(older)["gpu_usage"][0]["gpu_hours"] == 2
