"""A stop ends the work of the runs that are under way, also if a redeploy follows at once."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from modelyard.db.tables import now
from modelyard.errors import NonRetryableError
from modelyard.lifecycle import gpu_queue, operations, stopping
from modelyard.lifecycle.reaper import reap
from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG, Action
from modelyard.pipeline import evaluation, family_friendly, profile, quantize
from modelyard.platforms.interface import Role
from modelyard.services import uses
from modelyard.submissions import stages, submissions
from modelyard.submissions.ownership import CalledOff, why_called_off
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Run
from tests.support.installations import job_for, submitted


class Pods(dict):
    """The owners by name."""

    def usage(self):
        return ()

    def list(self):
        return dict(self)

    def delete(self, name):
        self.pop(name, None)


@pytest.fixture
def pods(installation):
    installation.platform.jobs = Pods()
    return installation.platform.jobs


def ask(installation, submission_id, *actions):
    """The last one's run."""
    return [operations.request(installation, each, submission_id) for each in actions][-1].next_run.run


def start_pod(installation, pods, task):
    stages.start(installation.database, task)
    pods[task.run.run_id] = task.owner(installation.id)


def start_profiler(scenario, task):
    live = uses.wanted_spec(scenario.database, *scenario.installation.services.for_chat(task.submission_id))
    spec = replace(live, name=profile.profiler_name(task), role=Role.PROFILER)
    uses.begin(scenario.database, task, uses.Purpose.PROFILE, spec)
    scenario.installation.platform.services.create(spec)
    return spec


@pytest.mark.parametrize("cleaner", ["the cancellation's run", "the reaper"])
def test_a_cancelled_runs_pod_goes_and_that_of_the_redeploy_stays(installation, scenario, pods, cleaner):
    start_pod(installation, pods, old := job_for(model := submitted(installation), "quantize_cpu"))
    run = ask(installation, model, Action.CANCEL, Action.REDEPLOY)
    start_pod(installation, pods, new := TaskRun(model, run, "quantize_cpu", restarted_at=now()))

    if cleaner == "the reaper":
        reap(installation, lambda _: "running")
    else:
        stopping.clean_up(installation, model)

    assert list(pods) == [run.run_id]
    assert f"{run.run_id} of modelyard_operate has taken" in why_called_off(scenario.database, old)
    assert why_called_off(scenario.database, new) is None


def test_a_cancelled_run_stays_called_off_once_the_redeploy_serves_and_until_it_is_cleared(scenario):
    old = job_for(model := submitted(scenario.installation), target="cpu")
    ask(scenario.installation, model, Action.CANCEL, Action.REDEPLOY)
    scenario.deploy(model)

    with pytest.raises(CalledOff):
        start_profiler(scenario, old)
    assert start_profiler(scenario, replace(old, restarted_at=now()))


def test_a_cancelled_run_leaves_the_queue_to_the_redeploy(installation, scenario):
    model, since = submitted(installation), now()
    ask(installation, model, Action.CANCEL, Action.REDEPLOY)
    with pytest.raises(NonRetryableError, match="stopped while it waited"):
        gpu_queue.ask_for_gpus(scenario.database, model, installation.settings, since)


def test_a_cancelled_run_does_not_take_the_classifier_from_the_redeploy(installation, scenario):
    old = job_for(model := scenario.deployed())
    scorer = replace(
        uses.wanted_spec(scenario.database, *installation.services.for_chat(model)), name="scorer"
    )
    run = ask(installation, model, Action.DEACTIVATE, Action.REDEPLOY)
    uses.begin(scenario.database, replace(old, run=run), uses.Purpose.SAFETY, scorer)

    installation.services.release(model, uses.Purpose.SAFETY, "scorer", old.run)

    assert installation.services.wanted("scorer")


def test_adding_a_target_does_not_undo_a_cancellation(installation, scenario):
    model = scenario.deployed()
    adding = operations.request(installation, Action.ADD_TARGET, model, "l40s").next_run.run
    ask(installation, model, Action.DEACTIVATE, Action.REDEPLOY, Action.CANCEL)
    with pytest.raises(NonRetryableError, match="has failed"):
        quantize.plan(
            installation, TaskRun(model, adding, "quantize_l40s", target="l40s", restarted_at=now())
        )
    assert scenario.statuses(model) == ["failed"]


def test_deactivating_ends_a_profile_and_its_pod(installation, scenario, pods):
    task = job_for(model := scenario.deployed(), "profile_cpu.profile", target="cpu")
    start_pod(installation, pods, task)
    start_profiler(scenario, task)

    stopping.deactivate(installation, model, "Deactivated by hand.")

    assert (installation.platform.services.list(), pods) == ([], {})
    with pytest.raises(CalledOff, match=r"became inactive during this run\. Deactivated by hand\."):
        profile.record(installation, task, SimpleNamespace())


def test_the_run_that_finds_its_model_unsafe_completes_its_profile(installation, scenario):
    task = job_for(model := scenario.deployed(), target="cpu")
    profiler = start_profiler(scenario, task)

    stopping.deactivate_unsafe(installation, model, "Unsafe.")

    assert list(installation.platform.services) == [profiler.name]
    assert why_called_off(scenario.database, task) is None


@pytest.mark.parametrize(
    ("intake", "own", "minutes", "reason"),
    [
        ("ended", None, 0, "The run intake of modelyard_submit stopped before it had triggered its DAG."),
        ("ended", "running", 600, None),
        ("running", None, 600, None),
        ("paused", None, 59, None),
        ("paused", None, 61, "stopped before it had triggered"),
        (None, None, 14, None),
        (None, None, 16, "Its run never started."),
    ],
)
def test_the_reaper_fails_a_submission_whose_run_will_never_start(scenario, intake, own, minutes, reason):
    model = submitted(scenario.installation)
    since = now() - timedelta(minutes=minutes)
    submissions.update(scenario.database, model, intake_run_id="intake", status_at=since)

    reap(scenario.installation, {Run(SUBMIT_DAG, "intake"): intake, job_for(model).run: own}.get)

    record = scenario.record(model)
    assert record["status"] == ("failed" if reason else "pending")
    assert (reason or "Submitted.") in record["status_reason"]


def test_a_redeploy_does_not_depend_on_the_run_that_took_the_submission_in(installation, scenario):
    model = submitted(installation)
    submissions.update(scenario.database, model, intake_run_id="intake")
    ask(installation, model, Action.CANCEL, Action.REDEPLOY)
    assert reap(installation, lambda run: None if run.dag_id == OPERATE_DAG else "ended")["failed"] == []


def test_a_run_that_was_stopped_stores_neither_an_evaluation_nor_an_error_of_the_score(
    installation, scenario, monkeypatch, tmp_path
):
    task = job_for(model := scenario.deployed())
    (cases := tmp_path / "cases.jsonl").touch()
    rules = installation.settings.evaluation.model_copy(update={"cases": str(cases)})
    installation.settings = installation.settings.model_copy(update={"evaluation": rules})
    monkeypatch.setattr(evaluation, "load_cases", lambda _: None)
    monkeypatch.setattr(
        evaluation, "evaluate", lambda *_: stopping.deactivate(installation, model, "Stopped.")
    )

    with pytest.raises(CalledOff):
        evaluation.evaluation(installation, task)
    with pytest.raises(NonRetryableError, match="is inactive"):
        family_friendly.family_friendly(installation, task)

    record = scenario.record(model)
    assert (record["evaluations"], [each["error"] for each in record["safety_scores"]]) == ([], [None])
