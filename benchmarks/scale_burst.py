"""Simultaneous triggers of one repo: python -m benchmarks.scale_burst [--triggers N]

Every submission is really served, checked, profiled and scored, and stays deployed.
Exits with 1 unless each has an id of its own and a green run.
"""

import argparse
import collections
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.installations import temporary_installation
from modelyard.orchestration.rest_client import SUBMIT_DAG
from modelyard.submissions import ids
from tests.support.installations import tiny_submission

PATIENCE_SECONDS_EACH = 120


def runs(airflow, *states):
    query = {"state": states, "limit": 1}
    return airflow.request("GET", "/api/v2/dags/~/dagRuns", params=query)["total_entries"]


def watch(ours, airflow, deadline):
    """Until no run is left. Return the most services, and the least free memory, that were seen."""
    services, free = 0, psutil.virtual_memory().available
    while runs(airflow, "queued", "running") and time.time() < deadline:
        now = len(ours.installation.platform.services.list()), psutil.virtual_memory().available
        services, free = max(services, now[0]), min(free, now[1])
        print(
            f"{runs(airflow, 'success')} green runs, {now[0]} services, {now[1] >> 20} MiB free", flush=True
        )
        time.sleep(10)
    return services, free


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triggers", type=int, default=50)
    triggers = parser.parse_args().triggers
    with temporary_installation() as ours, ours.up() as airflow, ThreadPoolExecutor(triggers) as threads:
        started, free_before = time.time(), psutil.virtual_memory().available
        submission = tiny_submission(ours.root)
        submit_runs = list(threads.map(airflow.start, [SUBMIT_DAG] * triggers, [submission] * triggers))
        services, free = watch(ours, airflow, started + PATIENCE_SECONDS_EACH * triggers)
        seconds = time.time() - started
        given = {airflow.xcom(SUBMIT_DAG, run_id, "intake") for run_id in submit_runs} - {None}
        ends = collections.Counter(airflow.run_state(ids.dag_id(each), ids.FIRST_RUN_ID) for each in given)
        records = [airflow.record(each) for each in given]
        retries = airflow.request(
            "GET", "/api/v2/dags/~/dagRuns/~/taskInstances", params={"try_number": [2, 3, 4]}
        )["task_instances"]
    for record in records:
        for stage in filter(lambda stage: stage["error"], record["stages"]):
            print(f"{record['submission_id']} {stage['stage']}: {stage['error']}")
    print(f"{triggers} triggers got {len(given)} ids. Their runs after {seconds:.0f} s: {dict(ends)}")
    print(f"Statuses: {dict(collections.Counter(record['status'] for record in records))}")
    print(f"Tasks that were retried: {dict(collections.Counter(task['task_id'] for task in retries))}")
    print(f"At most {services} services, and {(free_before - free) / 2**30:.1f} GiB more memory than at rest")
    sys.exit(ends["success"] != triggers)


if __name__ == "__main__":
    main()
