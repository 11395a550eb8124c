"""Who may do what, by Airflow's own login and rights.

Why internal: a plugin's routes are open to all until they use the API server's own checks.
"""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import HTTPException, Request

from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.rights import dag_to_trigger

_may_read = requires_access_dag("GET", param_dag_id=SUBMIT_DAG)


def authorize(request: Request, user: GetUserDep) -> str:
    """Return the user's name. Reading needs the right to see the submit DAG, and a change that to trigger a DAG."""
    if request.method in ("GET", "HEAD"):
        _may_read(request, user)
        return user.get_name()
    dag_id = dag_to_trigger(request.scope["route"].openapi_extra)
    try:
        requires_access_dag("POST", DagAccessEntity.RUN, param_dag_id=dag_id)(request, user)
    except HTTPException as refusal:
        raise HTTPException(
            refusal.status_code,
            f"{user.get_name()} needs the right to trigger {dag_id} for this. Ask for it.",
        ) from None
    return user.get_name()
