"""The pages of evaluations."""

from fastapi import APIRouter, Request, Response

from modelyard.gateway.routes import CurrentInstallation
from modelyard.measure.evaluation import evaluations
from modelyard.web.dependencies import Offset
from modelyard.web.evaluations import EvaluationId
from modelyard.web.pages.responses import PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)

_PER_PAGE = 50


@router.get("/evaluations")
def show_evaluations(request: Request, installation: CurrentInstallation, offset: Offset = 0) -> Response:
    found, total = evaluations.page(installation.database, limit=_PER_PAGE, offset=offset)
    return page(request, "evaluations", evaluations=found, total=total, offset=offset)


@router.get("/evaluations/{number}")
def show_evaluation(request: Request, installation: CurrentInstallation, number: EvaluationId) -> Response:
    return page(request, "evaluation", evaluation=evaluations.load(installation.database, number))
