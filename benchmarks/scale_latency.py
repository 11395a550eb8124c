"""From a trigger to the submission's first task, among 500 DAGs: python -m benchmarks.scale_latency

Airflow is the one of `modelyard up`, and the baseline is the same Airflow before the records are filled.
At worst a trigger just misses a parse of its file, so half of them are made to.
Exits with 1 if any takes more than 20 s beyond the parse interval of 10 s.
"""

import argparse
import sys
import time

from benchmarks.installations import moment, temporary_installation
from modelyard.lifecycle import stopping
from modelyard.orchestration.rest_client import SUBMIT_DAG
from modelyard.submissions import ids
from tests.support.installations import tiny_submission
from tests.support.servers import wait_for

LIMIT_SECONDS = 10 + 20


def first_task_after(ours, airflow):
    submit_run = airflow.start(SUBMIT_DAG, tiny_submission(ours.root))
    assert airflow.outcome(SUBMIT_DAG, submit_run) == "success"
    submission_id = airflow.xcom(SUBMIT_DAG, submit_run, "intake")
    own_run = ids.dag_id(submission_id), ids.FIRST_RUN_ID
    started = wait_for(lambda: airflow.tasks(*own_run)["quantize_cpu"]["start_date"], "its task", 120, 0.5)
    stopping.fail(ours.installation, submission_id, "Timed.")
    airflow.outcome(*own_run)
    return moment(started) - moment(airflow.run(SUBMIT_DAG, submit_run)["queued_at"])


def report(what, seconds):
    print(f"{what}: {', '.join(f'{each:.1f}' for each in seconds)} s", flush=True)
    return max(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = range(parser.parse_args().repeats)
    with temporary_installation() as ours, ours.up() as airflow:

        def dags():
            return airflow.request("GET", "/api/v2/dags?tags=submission&limit=1")

        def parse_now():
            airflow.request("PUT", f"/api/v2/parseDagFile/{dags()['dags'][0]['file_token']}", none_on=(409,))

        def missing_a_parse():
            time.sleep(3)  # Until the last one is over.
            parse_now()
            time.sleep(1.5)  # The DAG processor looks for requests once a second.
            return first_task_after(ours, airflow)

        report("With no other DAGs", [first_task_after(ours, airflow) for _ in repeats])
        ours.fill(on_record=10_000, with_dags=500)
        parse_now()
        wait_for(lambda: dags()["total_entries"] >= 500, "500 DAGs", 300, 2)
        usual = report("With 500", [first_task_after(ours, airflow) for _ in repeats])
        worst = report("With 500, just after a parse has begun", [missing_a_parse() for _ in repeats])
    sys.exit(max(usual, worst) > LIMIT_SECONDS)


if __name__ == "__main__":
    main()
