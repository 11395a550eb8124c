"""`modelyard scale`, its route, and the cap."""

from dataclasses import replace

import pytest

from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.lifecycle import gpu_queue, stopping
from modelyard.lifecycle.reaper import reap
from modelyard.pipeline.scale import scale
from modelyard.platforms.interface import State
from tests.lifecycle.test_commands import run  # noqa: F401
from tests.lifecycle.test_routes import http, post, runs  # noqa: F401
from tests.support.installations import submitted, tear_down
from tests.support.sharing import serve, shared_adapter

# ruff: noqa: F811


def test_the_route_changes_the_record_at_once_and_its_run_scales_without_a_restart(http, runs, scenario):
    model, running = scenario.deployed(), scenario.installation.platform.services
    running.created.clear()

    first, repeat = (post(http, model, "scale", replicas="3").json() for _ in range(2))

    assert (first["replicas"], first["service"]["replicas"], first["changed"]) == (3, 3, True)
    assert (repeat["changed"], repeat["run"]) == (False, first["run"])
    assert [(each.conf["action"], each.conf["replicas"]) for each in runs.requests] == [("scale", 3)]
    assert scale(scenario.installation, model) == {"service_name": first["service"]["name"], "replicas": 3}
    assert (list(running.replicas.values()), running.created) == ([3], [])
    assert 'data-action="scale"' in http.get(f"/submissions/{model}").text


def test_more_replicas_need_room_under_the_cap_and_then_count_against_it(http, scenario):
    scenario.configure(caps={"cpu": {"gpus": 4, "reserve": 1}})
    installation, (model, other) = scenario.installation, (scenario.deployed(), scenario.deployed())

    refusal = post(http, model, "scale", replicas=3)

    assert refusal.status_code == 409
    assert "needs 2 more of cpu's GPUs, and the cap leaves 1 of 3" in refusal.json()["detail"]
    assert scenario.record(model)["replicas"] is None
    assert post(http, model, "scale", replicas=2).is_success
    waiting = submitted(installation)
    assert "3 of 3 are serving" in gpu_queue.ask_for_gpus(
        installation.database, waiting, installation.settings
    )

    scenario.configure(caps={"cpu": {"gpus": 1}})
    assert post(http, model, "scale", replicas=1).is_success, "fewer are allowed even above the cap"
    assert post(http, other, "scale", replicas=1).is_success


def test_a_shared_service_has_the_replicas_of_its_most_demanding_user(http, scenario):
    scenario.configure(caps={"cpu": {"gpus": 3}})
    installation = scenario.installation
    first, second = (serve(installation, shared_adapter(installation, name)) for name in "ab")

    def after(record, replicas):
        assert post(http, record.submission_id, "scale", replicas=replicas).is_success
        return scale(installation, record.submission_id)["replicas"]

    assert [after(first, 3), after(second, 2), after(first, 1)] == [3, 3, 2]
    stopping.deactivate(installation, second.submission_id, "Stopped.")
    assert installation.platform.services.replicas == {first.service.name: 1}


def test_a_model_that_does_not_serve_gets_them_when_it_is_deployed(http, runs, scenario):
    installation = scenario.installation
    model = shared_adapter(installation, "a")
    assert post(http, model, "scale", replicas=2).json()["run"] is None
    assert list(installation.platform.services.replicas.values()) == runs.requests == []
    assert serve(installation, model).service.replicas == 2
    tear_down(installation, model, "Done.")
    assert post(http, model, "scale", replicas=2).status_code == 409


def test_the_command_says_what_it_did_and_names_a_mistake(run, scenario):
    model = submitted(scenario.installation)
    assert "Replicas asked for: 2." in run("scale", model, "2")
    assert run("scale", model, "2", "--json")["changed"] is False
    for number in ("0", "-1"):
        with pytest.raises(BadInput, match="`modelyard deactivate` stops a model"):
            run("scale", model, number)


def test_more_replicas_than_this_machine_can_hold_are_refused(http, scenario, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 4 * 2**30}))
    refusal = post(http, scenario.deployed(), "scale", replicas=4)
    assert "each of 4 replicas' share of this machine" in refusal.json()["detail"]


def test_a_service_that_cannot_grow_still_serves_and_the_wait_and_the_reaper_say_why(
    http, scenario, monkeypatch
):
    installation, model = scenario.installation, scenario.deployed()
    services, (name,) = installation.services, installation.platform.services
    short = replace(
        services.running.status(name), state=State.STARTING, replicas=1, replica_problem="No node."
    )
    with monkeypatch.context() as at_first:
        at_first.setattr(services.running, "status", lambda name: short)
        assert services.readiness([name]).state == State.STARTING, "it has never been ready"
    services.readiness([name])
    monkeypatch.setattr(services.running, "status", lambda name: short)
    post(http, model, "scale", replicas=2)

    assert services.readiness([name]).state == State.READY
    with pytest.raises(NonRetryableError, match=r"1 of its 2 replicas answer after 0 s .* No node\."):
        services.require_replicas(name, 0)
    with pytest.raises(ModelyardError, match=r"One of its replicas does not start\. No node\."):
        reap(installation, lambda run: "ended")
