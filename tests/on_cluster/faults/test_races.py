"""Operations that meet work under way. Each trial ends with the reaper and the audit."""

import contextlib
import json
import subprocess
import sys

import psutil
import pytest

from modelyard.lifecycle.requests import OPERATE_DAG
from tests.on_cluster.faults.audit import reap_and_audit, runs_in_order
from tests.on_cluster.faults.faults import quantizer_of
from tests.on_cluster.faults.fleet import Fleet
from tests.on_cluster.faults.testbed import BUCKET
from tests.support.installations import SHORT


@pytest.fixture
def held(testbed, seeded):
    """Holds one submission in a stage. The reaper is as patient as by default."""

    @contextlib.contextmanager
    def held(stage, settings=None, submit=None):
        (member,) = fleet = Fleet(testbed, [stage], seeded)
        member.submit = (lambda: submit(member)) if submit else member.submit
        with testbed.installation.configured({"abandon_after_hours": 24} | (settings or {})), fleet.held():
            yield fleet, member

    return held


def submit_again(testbed, member, **fields):
    return testbed.airflow.submit({"model_repo": member.repo, "generation_params": SHORT} | fields)


def audit(testbed):
    reaped = reap_and_audit(Fleet(testbed, [], None))
    assert not list(runs_in_order(testbed))
    return reaped


def has_begun(testbed, run, stage):
    return testbed.ours("SELECT 1 FROM stages WHERE dag_id = %s AND run_id = %s AND stage = %s", *run, stage)


def test_a_teardown_meets_a_job_that_still_writes(testbed, held):
    with held("quantize") as (fleet, member):
        ((folder,),) = testbed.ours("SELECT uri FROM artifact_references WHERE submission_id = %s", member.id)
        (quantizer := psutil.Process(quantizer_of(member))).suspend()  # So that it outlasts its SIGTERM.
        testbed.operate(member.id, "cancel")
        teardown = testbed.operate(member.id, "teardown")
        fleet.wait(lambda: has_begun(testbed, teardown, "clean_up"), "the teardown")
        fleet.release()
        assert folder in testbed.folders()
        with contextlib.suppress(psutil.NoSuchProcess):
            quantizer.resume()
        assert testbed.airflow.outcome(*teardown) == "success"
        assert folder not in testbed.folders()

        # As an earlier release's teardown left it.
        testbed.s3.put_object(Bucket=BUCKET, Key=f"{folder.split('/', 3)[3]}/model.safetensors", Body=b"late")
        assert testbed.airflow.first_outcome(submit_again(testbed, member)) == "success"
        assert not any(audit(testbed).values())


def test_a_redeploy_follows_a_cancellation_at_once(testbed, held):
    with held("quantize") as (fleet, member):
        (old_pod,) = testbed.cluster.names("pods", f"modelyard/submission={member.id}")
        testbed.operate(member.id, "cancel")
        redeploy = testbed.operate(member.id, "redeploy")

        assert testbed.airflow.outcome(*member.own_run) == "failed"
        fleet.wait(lambda: not testbed.cluster.get("pod", old_pod), "the cancelled run's pod to go")
        fleet.release()

        assert testbed.airflow.outcome(*redeploy) == "success", member.story()
        assert (member.row.status, has_begun(testbed, member.own_run, "render")) == ("deployed", [])
        assert not any(audit(testbed).values())


def test_a_deactivation_meets_a_profile_and_a_waiting_submit(testbed, held, tmp_path):
    def submit_and_wait(member):
        (file := tmp_path / "model.json").write_text(
            json.dumps({"model_repo": member.repo, "generation_params": SHORT})
        )
        command = [sys.executable, "-m", "modelyard", "submit", file, "--wait"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        waiting.append(subprocess.Popen(command, env=testbed.airflow.environment, **output))

    waiting = []
    with held("profile", submit=submit_and_wait) as (fleet, member):
        assert testbed.airflow.outcome(*testbed.operate(member.id, "deactivate")) == "success"
        ours = f"modelyard/submission={member.id}"
        fleet.wait(lambda: not testbed.cluster.names("isvc", ours), "the profiler to go, in mid-request")
        fleet.release()

        said, _ = waiting[0].communicate(timeout=120)
        assert (waiting[0].returncode, "became inactive" in " ".join(said.split())) == (1, True), said
        assert member.row.latencies is None
        assert not any(audit(testbed).values())


def test_intake_goes_on_while_a_teardown_waits_for_the_bucket(testbed, held):
    def is_deleting():
        return testbed.ours("SELECT 1 FROM deletions WHERE subject LIKE 's3:%%'")

    with held("deploy") as (fleet, member):
        testbed.operate(member.id, "cancel")
        with testbed.links["s3"].stalled():
            teardown = testbed.operate(member.id, "teardown")
            fleet.wait(is_deleting, "the deletion")
            newcomer = submit_again(testbed, member)
            assert is_deleting()

        assert testbed.airflow.outcome(*teardown) == testbed.airflow.first_outcome(newcomer) == "success"
        audit(testbed)


def test_a_submit_run_is_stopped_between_intake_and_its_trigger(testbed, held):
    slots = "UPDATE slot_pool SET slots = %s WHERE pool = 'default_pool' RETURNING 1"
    with held("intake") as (fleet, member):
        testbed.airflows(slots, 0)  # So that the task after intake cannot start.
        try:
            fleet.release()
            fleet.wait(lambda: member.task.state == "success", "intake")
            testbed.airflow.request(
                "PATCH", "/api/v2/dags/{}/dagRuns/{}".format(*member.run), json={"state": "failed"}
            )
        finally:
            testbed.airflows(slots, 128)

        assert audit(testbed)["failed"] == [member.id]
        assert "stopped before it had triggered its DAG" in member.row.status_reason


def test_a_cap_keeps_a_submission_waiting_until_gpus_are_free(testbed, held):
    with held("deploy", {"lifecycle": {"caps": {"cpu": {"gpus": 1}}}}) as (fleet, holder):
        with pytest.raises(AssertionError, match="needs 2 of cpu's GPUs, and the cap leaves 1"):
            submit_again(testbed, holder, replicas=2)
        waiting = submit_again(testbed, holder)
        fleet.wait(lambda: testbed.airflow.record(waiting)["gpus_held_by"], "its place in the queue")
        assert (
            testbed.airflow.record(waiting)["status_reason"]
            == "Waiting for 1 of cpu's GPUs: 1 of 1 are serving."
        )
        # By the DAG's form, since the API server reads the settings only when it starts.
        scaling = testbed.airflow.start(
            OPERATE_DAG, {"action": "scale", "submission_id": holder.id, "replicas": 2}
        )
        assert testbed.airflow.outcome(OPERATE_DAG, scaling) == "failed"
        assert "the cap leaves 0 of 1" in testbed.airflow.log(OPERATE_DAG, scaling, "begin")
        assert testbed.cluster.names("isvc") == [holder.service]

        testbed.operate(holder.id, "cancel")

        assert testbed.airflow.first_outcome(waiting) == "success"
        assert not any(audit(testbed).values())
