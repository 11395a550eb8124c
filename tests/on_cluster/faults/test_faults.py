"""Strike every stage with a fault, let the installation come to rest, send the reaper, and look at what is left."""

import contextlib
import random
import time

import pytest

from tests.on_cluster.faults.audit import violations
from tests.on_cluster.faults.faults import FAULTS
from tests.on_cluster.faults.fleet import Fleet
from tests.on_cluster.faults.testbed import BUCKET

QUICK = {
    "quantize": "vanished",
    "profile": "sigkill",
    "stress_check": "sigterm",
    "family_friendly": "cleared",
}
SETTLING_SECONDS = 90  # For deleted pods to go, and restored ones to answer.


@pytest.fixture
def seeded(request):
    return random.Random(f"{request.config.getoption('--seed')} {request.node.name}")


@pytest.fixture(autouse=True)
def emptied(testbed):
    """Every trial starts from an empty cluster, whatever the one before it left."""
    yield
    testbed.airflows("UPDATE dag_run SET state = 'failed' WHERE state IN ('queued', 'running') RETURNING 1")
    testbed.ours("UPDATE submissions SET status = 'inactive' RETURNING 1")
    testbed.ours("UPDATE service_uses SET ended_at = now() WHERE ended_at IS NULL RETURNING 1")
    testbed.ours("DELETE FROM stages WHERE state = 'running' RETURNING 1")
    testbed.cluster.kubectl("delete", "isvc,pods", "--all", "--grace-period=1", "--wait=false")
    for upload in testbed.s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", []):
        testbed.s3.abort_multipart_upload(Bucket=BUCKET, Key=upload["Key"], UploadId=upload["UploadId"])
    testbed.served.clear()


def reap_and_audit(fleet):
    testbed = fleet.testbed
    fleet.wait(testbed.is_at_rest, "the runs to end")
    reaper = ("modelyard_reaper", testbed.airflow.start("modelyard_reaper"))
    assert testbed.airflow.outcome(*reaper) == "success", testbed.airflow.log(*reaper, "reap")
    reaped = testbed.airflow.xcom(*reaper, "reap")
    print(fleet.story(), f"reaped: {reaped}", sep="\n")
    deadline = time.monotonic() + SETTLING_SECONDS
    while (found := violations(testbed, fleet)) and time.monotonic() < deadline:
        time.sleep(2)
    assert not found, "\n".join(found)
    return reaped


def trial(testbed, seeded, plan):
    """`plan` names the fault for each stage."""
    with Fleet(testbed, plan, seeded).held() as fleet, contextlib.ExitStack() as faults:
        struck = {name: [each for each in fleet if plan[each.stage] == name] for name in plan.values()}
        for name, members in struck.items():
            faults.enter_context(FAULTS[name].strike(fleet, members))
        fleet.release()
        if "paused" in struck:  # Nobody may ever come to unpause them.
            reap_and_audit(fleet)
    reaped = reap_and_audit(fleet)
    for member in fleet:
        if FAULTS[plan[member.stage]].recovers:
            assert testbed.run_state(member.own_run) == "success", member.story()
    return fleet, reaped


def test_quick(testbed, seeded):
    fleet, reaped = trial(testbed, seeded, QUICK)

    tries = {member.stage: member.task.try_number for member in fleet}
    assert all(tries[stage] > 1 for stage, name in QUICK.items() if FAULTS[name].recovers)
    assert len(reaped["uploads"]) == 1


@pytest.mark.parametrize("name", FAULTS)
def test_at_every_stage(testbed, seeded, name):
    trial(testbed, seeded, dict.fromkeys(FAULTS[name].stages, name))
