from modelyard.db import tables
from modelyard.notifications.events import record_event
from modelyard.submissions import ids
from tests.support.notifier import received
from tests.support.servers import wait_for


def test_a_run_sends_its_own_event_once_with_no_schedule(root, deployed):
    assert received(root / "events.txt").count(f"deployed {deployed} from {ids.dag_id(deployed)}") == 1


def test_the_dag_sends_other_events_and_is_red_until_a_failing_notifier_has_them(
    root, airflow, installation, deployed
):
    with installation.database.write(lock="test") as connection:
        record_event(connection, "retired", deployed, "{{ 6 * 7 }}")

    assert airflow.outcome("modelyard_notify", airflow.start("modelyard_notify")) == "failed"
    assert any(line.startswith(f"retired {deployed}") for line in received(root / "events.txt"))

    (root / "absent").mkdir()
    with installation.database.write(lock="test") as connection:
        connection.execute(tables.notifiers.update().values(busy_until=None))  # Rather than wait 30 s.
    airflow.start("modelyard_notify")
    wait_for(lambda: "{{ 6 * 7 }}" in received(root / "absent/events.txt"), "the kept event")


def test_a_teams_own_dag_runs_on_new_results(root, airflow, deployed):
    def runs():
        return airflow.request("GET", "/api/v2/dags/export_results/dagRuns")["dag_runs"]

    first = wait_for(runs, "a run of the example", every=0.5)[0]
    assert first["run_type"] == "asset_triggered"
    assert airflow.outcome("export_results", first["dag_run_id"]) == "success"
    exported = root / "home/airflow/results.csv"
    wait_for(lambda: deployed in exported.read_text(), "the export")
