"""Strike every stage with a fault, let the installation come to rest, send the reaper, and look at what is left."""

import contextlib

import pytest

from tests.on_cluster.faults.audit import reap_and_audit
from tests.on_cluster.faults.faults import FAULTS
from tests.on_cluster.faults.fleet import Fleet

QUICK = {
    "quantize": "vanished",
    "profile": "sigkill",
    "stress_check": "sigterm",
    "family_friendly": "cleared",
}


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
