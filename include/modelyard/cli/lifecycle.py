"""`modelyard lifecycle`."""

import secrets
import time
from dataclasses import asdict
from typing import Annotated

import typer

from modelyard.cli.connection import AirflowUrl, installation_to_act_on, running_airflow
from modelyard.cli.output import Json, print_list
from modelyard.errors import ModelyardError
from modelyard.lifecycle.requests import LIFECYCLE_DAG
from modelyard.orchestration.rest_client import Airflow

Step = dict[str, str]


def lifecycle(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the steps, and take none.")] = False,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Rate, deactivate and tear down now, as modelyard_lifecycle does on its schedule."""

    def line(step: Step) -> str:
        action = ("would " if dry_run else "") + step["action"].replace("_", " ")
        return f"{action} {step['subject']}: {step['reason']}"

    if airflow := running_airflow(url):
        with airflow:
            steps = _run_dag(airflow, dry_run)
    else:
        steps = _run_here(dry_run)
    print_list(steps, line, as_json, if_empty="There is nothing to do.")


def _run_dag(airflow: Airflow, dry_run: bool) -> list[Step]:
    """A dry run too: it fits every battle again, which is work for a task and not for the API server."""
    airflow.trigger(LIFECYCLE_DAG, run_id := f"by-hand-{secrets.token_hex(8)}", {"dry_run": dry_run})
    while (state := airflow.run_state(LIFECYCLE_DAG, run_id)) in ("queued", "running"):
        time.sleep(1)
    if state != "success":
        raise ModelyardError(
            f"The run failed. Its log is at {airflow.url}/dags/{LIFECYCLE_DAG}/runs/{run_id}"
        )
    return airflow.xcom(LIFECYCLE_DAG, run_id, "lifecycle") or []


def _run_here(dry_run: bool) -> list[Step]:
    from modelyard.lifecycle.scheduled_pass import carry_out, plan

    installation = installation_to_act_on()
    planned = plan(installation, dry_run=dry_run)
    return [asdict(step) for step in (planned.steps if dry_run else carry_out(installation, planned))]
