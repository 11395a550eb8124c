"""A team's steps, without Airflow. The model's service is only a name."""

import sys
from dataclasses import replace

import pytest

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.lifecycle import operations, stopping
from modelyard.lifecycle.requests import OPERATE_DAG, Action
from modelyard.measure.stress import stress_rounds
from modelyard.packaged import DAGS
from modelyard.pipeline.deployed import deployed
from modelyard.pipeline.step import run_step
from modelyard.submissions import results, stages, submissions
from tests.lifecycle.scenario import FakeServices
from tests.orchestration.parsing import dags_in
from tests.pipeline.building import built
from tests.support.installations import environment_for, quick_installation, submitted
from tests.support.records import record_json

SEEN = []


def remember(record):
    SEEN.append(record)
    return {"calls": len(SEEN)}


def leave(record):
    sys.exit(0)


def with_steps(root, *steps):
    installation = quick_installation(root, steps=list(steps))
    services = installation.platform.services = FakeServices()
    services.endpoint_for_jobs = lambda name: services.status(name).endpoint
    return installation


def function(called, **fields):
    return {"name": "check", "function": f"{__name__}:{called}"} | fields


def command(script):
    return {"name": "check", "image": "unused", "command": [sys.executable, "-c", script]}


def test_a_function_gets_the_record_with_the_endpoint_and_its_answer_is_stored(tmp_path):
    installation = with_steps(tmp_path, function("remember"))
    task = replace(built(installation), stage="step_check")
    SEEN.clear()

    assert [run_step(installation, task) for _ in range(2)] == [{"calls": 1}, {"calls": 2}]

    record = record_json(installation.database, task.submission_id)
    assert SEEN[1] == record | {"steps": {}}
    service = installation.platform.services.status("models-tiny-v1")
    assert (record["steps"], record["endpoint"]) == ({"check": {"calls": 2}}, service.endpoint.url)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (function("leave"), "SystemExit: 0"),
        (function("absent"), "Cannot import .*absent"),
        (command("raise SystemExit('No licence.')"), "exited with code 1: No licence."),
        (
            command("import os; open(os.environ['MODELYARD_STEP_RESULT'], 'w').write('x' * 10**6)"),
            "too large",
        ),
        ({"name": "check", "image": "unused", "command": ["no-such-program"]}, "Cannot run no-such-program"),
    ],
)
def test_a_step_that_goes_wrong_says_how(tmp_path, step, cause):
    installation = with_steps(tmp_path, step)
    with pytest.raises(ModelyardError, match=cause):
        run_step(installation, replace(built(installation), stage="step_check"))


def test_deployed_requires_the_steps_that_the_run_began_with(tmp_path):
    task = built(with_steps(tmp_path, function("remember")))
    installation = with_steps(tmp_path, function("remember", name="added-later"))
    database, check = installation.database, replace(task, stage="step_check")
    stress_rounds.add_round(database, task, {"passed": True})
    results.save(database, replace(task, stage="reply_check"), {"passed": True})
    for attempt, error in enumerate([None, "Cleared, and refused this time."], start=1):
        stages.start(database, replace(check, attempt=attempt))
        stages.end(database, replace(check, attempt=attempt), error)

    with pytest.raises(NonRetryableError, match="has not passed the step check"):
        deployed(installation, task)
    stages.start(database, replace(check, attempt=3))
    stages.end(database, replace(check, attempt=3))
    assert deployed(installation, task)["status"] == "deployed"


def test_a_redeploy_takes_the_present_steps_and_keeps_their_tasks_while_it_runs(tmp_path, monkeypatch):
    model = submitted(with_steps(tmp_path))
    installation = with_steps(tmp_path, function("absent", retries=2, timeout_seconds=7))
    stopping.fail(installation, model, "Cancelled.")
    operations.request(installation, Action.REDEPLOY, model)
    assert [step.name for step in submissions.load(installation.database, model).steps] == ["check"]

    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path)["MODELYARD_SETTINGS"])
    task = dags_in(DAGS / "operate.py", monkeypatch)[OPERATE_DAG].get_task("step_check")

    assert (task.upstream_task_ids, task.downstream_task_ids) == (
        {"begin", "reply_check"},
        {"deployed", "finish"},
    )
    assert (task.retries, task.execution_timeout.total_seconds()) == (2, 7)
