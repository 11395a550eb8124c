"""What is offered is held against what the routes then do, in every state."""

import shutil

import pytest
from fastapi.testclient import TestClient

from modelyard.db.tables import now
from modelyard.lifecycle import names, offers, protections, stopping
from modelyard.lifecycle.requests import Action, ProtectionRequest
from modelyard.submissions import submissions
from modelyard.submissions.records import get_record
from modelyard.submissions.status import Status
from modelyard.web.app import create_app
from tests.lifecycle.scenario import Scenario
from tests.lifecycle.test_routes import RecordedRuns
from tests.support.deployed import deployed_blend
from tests.support.installations import quick_installation, submitted
from tests.support.records import failed

BODIES = {"scale": {"replicas": 2}, "add-target": {"target": "l40s"}}
STOPPED, SERVING = "redeploy scale add-target", "scale add-target"
EXPECTED = {
    "pending": "scale cancel",
    "failed": "redeploy scale teardown",
    "torn down": "",
    "deployed": f"{SERVING} protect deactivate teardown",
    "protected": f"{SERVING} unprotect",
    "promoted": f"{SERVING} protect",
    "in its rollback window": f"{SERVING} protect unprotect",
    "inactive": f"{STOPPED} teardown",
    "inactive and protected": f"{STOPPED} unprotect",
    "inactive and promoted": STOPPED,
    "blend": "protect deactivate teardown",
    "blend with a member torn down": "teardown",
}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return Scenario(quick_installation(tmp_path_factory.mktemp("offers")))


@pytest.fixture(scope="module")
def states(scenario):
    installation, database = scenario.installation, scenario.database
    found = {"pending": submitted(installation), "failed": failed(installation, "It broke.", "tiny")}
    found["blend"] = deployed_blend(installation, scenario.deployed(), scenario.deployed())
    found |= {state: scenario.deployed() for state in EXPECTED if state not in found and "blend" not in state}
    found["blend with a member torn down"] = deployed_blend(
        installation, found["torn down"], found["deployed"]
    )
    for state in ("protected", "inactive and protected"):
        protections.protect(database, found[state], ProtectionRequest())
    for name, state in (("a", "in its rollback window"), ("a", "promoted"), ("b", "inactive and promoted")):
        names.promote(database, name, found[state], installation.settings.lifecycle, None)
    for state in found:
        if state.startswith(("inactive", "blend with")):
            stopping.mark(database, found[state], Status.INACTIVE, "Down.", even_if_protected=True)
    stopping.mark(database, found["torn down"], Status.TORNDOWN, "Gone.")
    return found


def offered(scenario, submission_id):
    record = get_record(scenario.database, submission_id)
    return offers.operations(scenario.database, scenario.installation.settings, record)


def test_each_state_has_its_operations(scenario, states):
    assert {state: " ".join(offered(scenario, each)) for state, each in states.items()} == EXPECTED


def test_exactly_what_is_offered_is_accepted_and_changes_the_submission(scenario, states, tmp_path):
    accepted = {state: set() for state in states}
    http = TestClient(create_app(lambda: None, lambda: None, RecordedRuns()))
    scenario.installation.close()  # So that the database's file is complete.
    for operation in (*Action, offers.PROTECT, offers.UNPROTECT):
        home = shutil.copytree(scenario.installation.settings.home, tmp_path / operation / "home")
        (home.parent / "models").symlink_to(scenario.installation.settings.home.parent / "models")
        copy = Scenario(quick_installation(home.parent)).installation
        http.app.state.load_installation = lambda copy=copy: copy
        for state, each in states.items():
            answer = http.post(f"/api/submissions/{each}/{operation}", json=BODIES.get(operation))
            if answer.is_success and answer.json()["changed"]:
                accepted[state].add(operation)
        copy.close()
    assert accepted == {state: set(offered(scenario, each)) for state, each in states.items()}


def test_a_serving_model_is_offered_a_redeploy_once_it_is_unhealthy(scenario):
    submissions.update(scenario.database, model := scenario.deployed(), unhealthy_since=now())
    assert "redeploy" in offered(scenario, model)
