"""The page that says how the installation is doing."""

from fastapi import APIRouter, Request, Response

from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle.overview import overview
from modelyard.lifecycle.requests import LIFECYCLE_DAG, OPERATE_DAG, SUBMIT_DAG
from modelyard.submissions import ids
from modelyard.web.dependencies import CurrentRuns
from modelyard.web.pages import dags
from modelyard.web.pages.responses import PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)

_SCHEDULED = (LIFECYCLE_DAG, "modelyard_reaper", "modelyard_notify", "modelyard_reprofile", "modelyard_judge")


@router.get("/health")
def show_health(request: Request, installation: CurrentInstallation, runs: CurrentRuns) -> Response:
    found = overview(installation.database, installation.settings)
    own = [ids.dag_id(str(each.submission_id)) for each in found.pending]
    unable = dags.unable(runs, needed=[SUBMIT_DAG, OPERATE_DAG], awaited=[*_SCHEDULED, *own])
    return page(request, "health", overview=found, unable_dags=unable)
