"""Who may do what, by Airflow's own login and rights.

Why internal: a plugin's routes are open to all until they use the API server's own checks.
"""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import Request

from modelyard.orchestration.rest_client import SUBMIT_DAG

_may_read = requires_access_dag("GET", param_dag_id=SUBMIT_DAG)
_may_submit = requires_access_dag("POST", DagAccessEntity.RUN, param_dag_id=SUBMIT_DAG)


def authorize(request: Request, user: GetUserDep) -> None:
    """Whoever may see the submit DAG may read. Everything else is for those who may trigger it."""
    check = _may_read if request.method in ("GET", "HEAD") else _may_submit
    check(request, user)
