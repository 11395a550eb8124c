"""The reaper on real processes and folders. `tests/on_cluster/faults` has it on a cluster."""

import contextlib
import json
from dataclasses import replace
from datetime import timedelta

import httpx
import psutil
import pytest

from modelyard.db.tables import now
from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import protections
from modelyard.lifecycle.reaper import reap
from modelyard.lifecycle.requests import ProtectionRequest
from modelyard.pipeline import deploy, profile
from modelyard.platforms.interface import ServiceStatus, State
from modelyard.submissions import stages, submissions
from modelyard.submissions.status import Status, change_status
from tests.lifecycle.scenario import Scenario
from tests.pipeline.building import artifact_of, built
from tests.support.installations import job_for, quick_installation, submitted
from tests.support.records import record_json
from tests.support.servers import free_port, wait_for


def test_the_reaper_removes_what_an_ended_run_left_and_nothing_else(installation):
    running, ended, untriggered = built(installation), built(installation), built(installation)
    for job in (running, ended):
        deploy.deploy(installation, job)
        profile._start(installation, job)

    done = reap(installation, {running.run: "running", ended.run: "ended"}.get)

    assert done["failed"] == [ended.submission_id]
    assert {service.owner.submission_id for service in installation.platform.services.list()} == {
        running.submission_id
    }
    assert installation.platform.services.status(profile.profiler_name(running)).state != State.ABSENT
    assert submissions.load(installation.database, untriggered.submission_id).status == Status.PENDING

    submissions.update(installation.database, untriggered.submission_id, status_at=now() - timedelta(days=2))
    assert reap(installation, {running.run: "running"}.get)["failed"] == [untriggered.submission_id]


def test_a_paused_run_is_given_up_only_after_its_grace(installation):
    job = job_for(submitted(installation), "wait_ready")
    stages.start(installation.database, job)
    impatient = Installation(installation.settings.model_copy(update={"paused_grace_minutes": 0}))

    assert reap(installation, lambda _: "paused")["failed"] == []
    assert stages.under_way(installation.database) == [job]
    assert reap(impatient, lambda _: "paused")["failed"] == [job.submission_id]

    record = record_json(installation.database, job.submission_id)
    assert "left paused" in record["status_reason"]
    assert [stage["state"] for stage in record["stages"]] == ["failed"]


def test_half_written_files_go_unless_a_job_is_at_them_or_the_place_is_not_ours(installation):
    job = replace(built(installation), stage="quantize_cpu")
    ours = artifact_of(installation, job) / "shard.unpublished"
    foreign = ours.parent.with_name("foreign") / ours.name
    foreign.parent.mkdir()
    for path in (ours, foreign):
        path.touch()
    stages.start(installation.database, job)

    assert reap(installation, lambda _: "running")["uploads"] == []
    assert reap(installation, lambda _: "ended")["uploads"] == [str(ours.parent)]
    assert (ours.exists(), foreign.exists(), ours.with_name("manifest.json").exists()) == (False, True, True)


def test_a_deployed_model_that_waits_for_a_node_turns_the_pass_red_and_keeps_its_status(tmp_path):
    scenario = Scenario(quick_installation(tmp_path))
    model = scenario.deployed()
    scenario.installation.platform.services.status = lambda _: ServiceStatus(
        State.STARTING, "The pod is unschedulable."
    )
    with pytest.raises(ModelyardError, match=f"{model}: .*unschedulable"):
        reap(scenario.installation, lambda _: "ended")
    assert scenario.statuses(model) == ["deployed"]


def test_a_deployed_model_whose_engine_died_is_started_again_until_it_cannot_be(installation):
    def kill_the_engine():
        (state,) = installation.settings.home.glob(f"services/*/{name}/service.json")
        psutil.Process(json.loads(state.read_text())["pid"]).kill()
        wait_for(
            lambda: installation.platform.services.status(name).state == State.FAILED, "the engine's end"
        )

    job = built(installation)
    (name,) = deploy.deploy(installation, job)
    change_status(installation.database, job.submission_id, Status.DEPLOYED, "Fine.")
    protections.protect(installation.database, job.submission_id, ProtectionRequest(reason="In production."))
    kill_the_engine()

    assert reap(installation, lambda _: "ended")["restored"] == [job.submission_id]
    stored = submissions.load(installation.database, job.submission_id)
    assert stored.status == Status.PROTECTED
    assert httpx.get(f"{stored.endpoint}/health").is_success
    assert not any(reap(installation, lambda _: "ended").values())

    kill_the_engine()
    (artifact_of(installation, job) / "manifest.json").unlink()
    with pytest.raises(ModelyardError, match="has no manifest"):
        reap(installation, lambda _: "ended")
    record = record_json(installation.database, job.submission_id)
    assert (record["status"], record["endpoint"]) == ("inactive", None)
    assert "cannot be started again" in record["status_reason"]


def test_a_model_whose_pod_crash_loops_or_that_does_not_answer_is_unhealthy_until_it_is_back(tmp_path):
    scenario = Scenario(quick_installation(tmp_path))
    model, services = scenario.deployed(), scenario.installation.platform.services
    ready, services.is_lost = services.status, lambda _: False

    def cause_after_a_pass(status):
        services.status = status
        with contextlib.suppress(ModelyardError):
            reap(scenario.installation, lambda _: "ended")
        return record_json(scenario.database, model)["unhealthy_cause"]

    assert "CrashLoopBackOff" in cause_after_a_pass(lambda _: ServiceStatus(State.FAILED, "CrashLoopBackOff"))
    assert cause_after_a_pass(ready) is None
    nobody = Endpoint(f"http://127.0.0.1:{free_port()}", "model")
    assert "does not answer" in cause_after_a_pass(lambda _: ServiceStatus(State.READY, endpoint=nobody))
    assert scenario.statuses(model) == ["deployed"]
