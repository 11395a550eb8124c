"""A short random sequence through the real Airflow and cluster. `tests/sequences` has the long ones."""

import secrets
import time

from modelyard.errors import BadInput
from modelyard.lifecycle.requests import LIFECYCLE_DAG
from modelyard.orchestration import submitting
from modelyard.submissions.schema import parse_submission
from tests.on_cluster.faults.audit import reap_and_audit, runs_in_order
from tests.on_cluster.faults.fleet import Fleet
from tests.sequences.draw import Generator, submission_for
from tests.support.installations import SHORT

LENGTH = 12
PAUSES = (0, 0, 4, 15)


def perform(testbed, operation, models):
    airflow, body = testbed.airflow, dict(operation.body)
    if operation.action in ("submit", "blend"):
        submitting.submit(airflow, parse_submission(submission_for(operation, models, "cpu")))
    elif operation.action == "promote":
        airflow.request(
            "PUT", f"/modelyard/api/names/{body['name']}", json={"submission_id": operation.subject}
        )
    elif operation.action == "unpromote":
        airflow.request("DELETE", f"/modelyard/api/names/{operation.subject}")
    else:
        testbed.operate(operation.subject, operation.action, **body)


def test_a_random_sequence(testbed, seeded):
    testbed.hub.repos[repo := f"t{secrets.token_hex(2)}/drawn"] = testbed.installation.root / "models/tiny"
    models = {"tiny": {"model_repo": repo, "generation_params": SHORT}}
    generator = Generator(seeded, models, "spare", most_live=2)
    before = [row.submission_id for row in testbed.ours("SELECT submission_id FROM submissions")]
    ours = "SELECT * FROM submissions WHERE submission_id != ALL(%s) ORDER BY timestamp"
    with testbed.installation.configured({"abandon_after_hours": 24}):
        for number in range(LENGTH):
            operation = generator.draw(testbed.ours(ours, before))
            try:
                perform(testbed, operation, models)
                print(f"{operation}: accepted")
            except BadInput as refusal:
                print(f"{operation}: refused ({refusal})")
            if between := {4: "modelyard_reaper", 8: LIFECYCLE_DAG}.get(number):
                testbed.airflow.start(between)
            time.sleep(seeded.choice(PAUSES))
        reap_and_audit(Fleet(testbed, [], None))
    assert not list(runs_in_order(testbed))
