from datetime import timedelta

from modelyard.db.tables import now
from modelyard.lifecycle.stopping import fail
from modelyard.submissions import submissions
from tests.support.installations import submitted

DAG = "modelyard_lifecycle"


def test_a_dry_run_names_the_teardown_that_the_next_run_carries_out(airflow, installation, deployed):
    forgotten = submitted(installation, "forgotten", model={"seed": 7})
    fail(installation, forgotten, "Cancelled.")
    submissions.update(installation.database, forgotten, status_at=now() - timedelta(days=10))

    misspelt = airflow.start(DAG, {"dry-run": True})
    assert airflow.outcome(DAG, misspelt) == "failed"
    assert "Did you mean" in airflow.log(DAG, misspelt, "lifecycle")

    for dry_run, status in ((True, "failed"), (False, "torndown")):
        run_id = airflow.start(DAG, {"dry_run": dry_run})
        assert airflow.outcome(DAG, run_id) == "success"
        assert [step["subject"] for step in airflow.xcom(DAG, run_id, "lifecycle")] == [forgotten]
        assert airflow.record(forgotten)["status"] == status
    assert airflow.record(deployed)["status"] == "deployed"
