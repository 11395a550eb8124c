"""Who may do what, by Airflow's own login and rights.

Why internal: a plugin's routes are open to all until they use the API server's own checks.
"""

import functools
from collections.abc import Callable
from http import HTTPStatus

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
    if not _may_trigger(request, user, dag_id):
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            f"{user.get_name()} needs the right to trigger {dag_id} for this. Ask for it.",
        )
    return user.get_name()


async def rights(request: Request, user: GetUserDep) -> Callable[[str], bool]:
    """Whether the user may trigger a DAG, for a page that has to know before a button is pressed."""
    return functools.cache(functools.partial(_may_trigger, request, user))


def _may_trigger(request: Request, user: GetUserDep, dag_id: str) -> bool:
    try:
        requires_access_dag("POST", DagAccessEntity.RUN, param_dag_id=dag_id)(request, user)
    except HTTPException:
        return False
    return True
