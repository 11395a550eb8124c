"""Whether Airflow is healthy, and has our DAGs and our pools."""

from collections.abc import Callable, Iterator

from modelyard.errors import BadInput
from modelyard.findings import Finding, Status
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.rest_client import Airflow
from modelyard.settings.schema import Settings

_COMPONENTS = ("scheduler", "triggerer", "dag_processor")


def check_airflow(settings: Settings, connect: Callable[[], Airflow]) -> Iterator[Finding]:
    try:
        with connect() as airflow:
            yield _check_installation(airflow)
            yield _check_pools(airflow, settings.airflow_pools())
    except BadInput as error:  # No address or no login, which says nothing about Airflow itself.
        yield Finding("airflow", Status.SKIPPED, "Its DAGs and pools cannot be seen from here.", str(error))


def _check_installation(airflow: Airflow) -> Finding:
    def failed(detail: str, remedy: str) -> Finding:
        return Finding("airflow", Status.FAILED, f"{airflow.url} {detail}.", remedy)

    health = airflow.request("GET", "/api/v2/monitor/health")
    if down := [name for name in _COMPONENTS if health[name]["status"] != "healthy"]:
        return failed(f"has no healthy {' or '.join(down)}", "Start what is missing, or read its log.")
    dag = airflow.request("GET", f"/api/v2/dags/{SUBMIT_DAG}", none_on=(404,))
    if dag is None or dag["is_stale"]:
        remedy = "Look at Airflow's import errors, and at the DAG bundle in docs/getting-started.md."
        return failed(f"does not load {SUBMIT_DAG}", remedy)
    if dag["is_paused"]:
        return failed(f"has paused {SUBMIT_DAG}", "Unpause it.")
    return Finding("airflow", Status.OK, f"{airflow.url} is healthy, and has {SUBMIT_DAG}.")


def _check_pools(airflow: Airflow, wanted: dict[str, int]) -> Finding:
    found = {name: airflow.request("GET", f"/api/v2/pools/{name}", none_on=(404,)) for name in wanted}
    if unusable := [name for name, pool in found.items() if not (pool and pool["slots"])]:
        detail = f"Tasks would wait for ever in {', '.join(unusable)}: missing, or without slots."
        commands = (
            f"airflow pools set {name} {wanted[name]} Modelyard --include-deferred" for name in unusable
        )
        return Finding("airflow pools", Status.FAILED, detail, f"Run: {'; '.join(commands)}")
    slots = ", ".join(f"{name} {pool['slots']}" for name, pool in found.items())
    return Finding("airflow pools", Status.OK, f"Slots: {slots}.")
