"""A real Airflow (API server, scheduler, triggerer and DAG processor), as `modelyard up` starts it."""

import contextlib
import json
import secrets

from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.rest_client import Airflow
from modelyard.submissions import ids
from tests.support.installations import modelyard
from tests.support.servers import free_port, wait_for


class RunningAirflow(Airflow):
    def __init__(self, login, environment):
        super().__init__(login["url"], username=login["username"], password=login["password"])
        self.login = login
        self.environment = environment

    def start(self, dag_id, conf=None):
        """Trigger a DAG, once it is there, and return the run's id."""
        wait_for(lambda: self.request("GET", f"/api/v2/dags/{dag_id}", none_on=(404,)), dag_id, 120, 0.5)
        run_id = f"test-{secrets.token_hex(4)}"
        self.trigger(dag_id, run_id, conf or {})
        return run_id

    def submit(self, conf):
        """Trigger `modelyard_submit`, and return the submission's id."""
        run_id = self.start(SUBMIT_DAG, conf)

        def assigned():
            assert self.run_state(SUBMIT_DAG, run_id) != "failed", self.log(SUBMIT_DAG, run_id, "intake")
            return self.xcom(SUBMIT_DAG, run_id, "intake")

        return wait_for(assigned, "intake", 180, 0.5)

    def outcome(self, dag_id, run_id, timeout=400):
        """Wait for a run to end, and return `success` or `failed`."""

        def ended():
            return (state := self.run_state(dag_id, run_id)) in ("success", "failed") and state

        return wait_for(ended, f"the end of {dag_id}", timeout, 0.5)

    def first_outcome(self, submission_id, timeout=400):
        return self.outcome(ids.dag_id(submission_id), ids.FIRST_RUN_ID, timeout)

    def tasks(self, dag_id, run_id):
        found = self.request("GET", f"/api/v2/dags/{dag_id}/dagRuns/{run_id}/taskInstances")
        return {task["task_id"]: task for task in found["task_instances"]}

    def log(self, dag_id, run_id, task_id, attempt=1):
        path = f"/api/v2/dags/{dag_id}/dagRuns/{run_id}/taskInstances/{task_id}/logs/{attempt}"
        return json.dumps(self.request("GET", path)["content"])

    def clear(self, dag_id, run_id, task_id, downstream=True):
        body = {"dag_run_id": run_id, "task_ids": [task_id], "include_downstream": downstream}
        body |= {"dry_run": False, "only_failed": False, "reset_dag_runs": True}
        self.request("POST", f"/api/v2/dags/{dag_id}/clearTaskInstances", json=body)


@contextlib.contextmanager
def running_airflow(environment, database_url=None, dags=None):
    """`environment` carries Modelyard's settings and any AIRFLOW_CONN_*. `database_url` is Airflow's own."""
    options = ["--airflow-database", database_url] if database_url else []
    options += ["--dags", dags] if dags else []
    login = json.loads(modelyard("up", "--port", free_port(), "--json", *options, env=environment).stdout)
    try:
        with RunningAirflow(login, environment) as airflow:
            yield airflow
    finally:
        modelyard("down", env=environment)
