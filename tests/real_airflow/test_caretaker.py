import contextlib
import sqlite3
from datetime import timedelta

from modelyard.db.tables import now
from modelyard.lifecycle.stopping import fail
from modelyard.submissions import ids, submissions
from tests.support.installations import submitted, tear_down
from tests.support.servers import wait_for


def tables_that_name(installation, dag_id):
    with contextlib.closing(sqlite3.connect(installation.settings.home / "airflow/airflow.db")) as airflows:
        query = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'dag_id'"
        return {
            table
            for (table,) in airflows.execute(query).fetchall()
            if airflows.execute(f"SELECT 1 FROM {table} WHERE dag_id = ?", [dag_id]).fetchone()
        }


def test_an_expired_dag_is_deleted_once_it_is_idle_and_no_other_is(airflow, installation):
    def dag(submission_id):
        return airflow.request("GET", f"/api/v2/dags/{ids.dag_id(submission_id)}", none_on=(404,))

    idle, busy, damaged = (submitted(installation, "expiring") for _ in range(3))
    file_token = wait_for(lambda: dag(damaged), "the DAGs", every=0.5)["file_token"]
    for each in (idle, busy, damaged):
        fail(installation, each, "Cancelled.")
        tear_down(installation, each, "Done with.")
    airflow.outcome(ids.dag_id(idle), airflow.start(ids.dag_id(idle)))
    assert {"dag", "dag_run", "task_instance", "serialized_dag"} <= tables_that_name(
        installation, ids.dag_id(idle)
    )
    path = f"/api/v2/dags/{ids.dag_id(busy)}"
    airflow.request("PATCH", path, json={"is_paused": True})
    airflow.request("POST", f"{path}/dagRuns", json={"dag_run_id": "waits", "logical_date": None})

    submissions.update(installation.database, damaged, shape={"format": 99})
    for each in (busy, idle):
        submissions.update(installation.database, each, status_at=now() - timedelta(days=15))

    def parsed_and_deleted():
        airflow.request("PUT", f"/api/v2/parseDagFile/{file_token}", none_on=(409,))
        return not dag(idle)

    wait_for(parsed_and_deleted, "the idle DAG to go", every=2)
    assert tables_that_name(installation, ids.dag_id(idle)) <= {"log"}
    assert airflow.record(idle)["status"] == "torndown"
    assert dag(busy)["is_stale"]

    airflow.request("DELETE", f"{path}/dagRuns/waits")
    wait_for(lambda: not dag(busy), "the other to go", every=0.5)
    assert dag(damaged)["is_stale"]
