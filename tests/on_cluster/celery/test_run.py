import json

from modelyard.submissions import ids
from tests.on_cluster.celery.conftest import WORKERS
from tests.support.servers import wait_for


def test_a_job_in_ci_submits_a_model_and_follows_it_to_the_end(company, ci_job, finished):
    record = json.loads(ci_job.output.read_text())
    assert record["status"] == "deployed"
    assert 0 <= record["family_friendly_score"] <= 1
    assert [len(profile["latencies"]) for profile in record["profiles"]] == [2]
    assert record["status_history"][0]["actor"] == "ci"
    assert f"{company.url}/modelyard/submissions/{finished}" in ci_job.log.read_text()


def test_the_tasks_ran_on_both_workers_and_needed_no_second_try(airflow, finished):
    ran = [
        task for task in airflow.tasks(ids.dag_id(finished), ids.FIRST_RUN_ID).values() if task["try_number"]
    ]
    assert [task["task_id"] for task in ran if task["try_number"] > 1 or task["state"] == "failed"] == []
    assert {task["hostname"] for task in ran} >= set(WORKERS)


def test_a_starting_scheduler_reaches_the_bucket_through_a_connection_in_airflows_database(
    company, minio, finished
):
    s3, log = minio.client(), company.components.root / "scheduler-2.log"

    def marks():
        found = s3.list_objects_v2(Bucket="modelyard", Prefix="artifacts/.used-by")
        return [each["Key"] for each in found.get("Contents", [])]

    (mark,) = marks()
    s3.delete_object(Bucket="modelyard", Key=mark)  # As release 0.1.0 leaves an artifact.
    with company.components.running("scheduler-2", "scheduler", "--skip-serve-logs"):
        wait_for(lambda: marks() or "Starting the scheduler" in log.read_text(), "the scheduler", 90, 0.5)
    assert marks() == [mark], log.read_text()
