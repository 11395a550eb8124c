"""The pages' addresses."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from modelyard.gateway.routes import CurrentInstallation, SubmissionId, possible_id
from modelyard.lifecycle import blends, offers
from modelyard.lifecycle.minimum import open_to_users
from modelyard.measure.evaluation import evaluations
from modelyard.orchestration.rights import FOR_SUBMITTERS
from modelyard.ranking import feedback
from modelyard.submissions import ids
from modelyard.submissions.blend import Blend
from modelyard.submissions.intake.admission import admit
from modelyard.submissions.records import get_record, shown_record
from modelyard.submissions.schema import parse_submission
from modelyard.typed import one_of
from modelyard.web.dependencies import Offset
from modelyard.web.evaluations import EvaluationId
from modelyard.web.pages import form, submission
from modelyard.web.pages.rendering import ASSETS
from modelyard.web.pages.responses import PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)

_MAX_CHOICES = 200
_COMMENTS = 20
_ASSET_NAMES = sorted(path.name for path in ASSETS.iterdir())


@router.get("/submissions/{submission_id}")
def show_submission(
    request: Request,
    installation: CurrentInstallation,
    submission_id: SubmissionId,
    comments_offset: Offset = 0,
) -> Response:
    record = shown_record(installation.database, submission_id, installation.settings)
    comments = feedback.comments(
        installation.database, submission_id, limit=_COMMENTS, offset=comments_offset
    )
    return page(
        request,
        "submission",
        actions=offers.operations(installation.database, installation.settings, record),
        **submission.describe(record, datetime.now(UTC), comments, comments_offset),
    )


@router.get("/evaluations/{number}")
def show_evaluation(request: Request, installation: CurrentInstallation, number: EvaluationId) -> Response:
    return page(request, "evaluation", evaluation=evaluations.load(installation.database, number))


@router.get("/dags/{dag_id}")
def show_dag(request: Request, dag_id: str) -> Response:
    """The tab that Airflow puts on every DAG, ours or not."""
    if dag_id.startswith(ids.DAG_PREFIX):
        return RedirectResponse(f"../submissions/{dag_id.removeprefix(ids.DAG_PREFIX)}")
    if dag_id.startswith("modelyard_"):
        return RedirectResponse("../?sort=timestamp")
    return page(
        request, "error", title="Not a submission", message=f"{dag_id} is not one of Modelyard's DAGs."
    )


@router.get("/chat")
def chat(request: Request, installation: CurrentInstallation, model: str = "") -> Response:
    serving = open_to_users(installation.database, installation.settings.family_friendly.minimum)[
        :_MAX_CHOICES
    ]
    return page(request, "chat", models=list(dict.fromkeys(filter(None, [model, *serving]))))


@router.get("/battle")
def battle(request: Request, installation: CurrentInstallation) -> Response:
    return page(
        request,
        "battle",
        serving=len(open_to_users(installation.database, installation.settings.family_friendly.minimum)),
    )


@router.get("/submit")
def show_form(
    request: Request, installation: CurrentInstallation, like: str = "", blend: bool = False
) -> Response:
    earlier = get_record(installation.database, possible_id(like)) if like else None
    if earlier.submissions if earlier else blend:
        usable = open_to_users(installation.database, installation.settings.family_friendly.minimum)
        serving = [
            each for each in usable[:_MAX_CHOICES] if not blends.members_of(installation.database, each)
        ]
        return page(request, "blend", **form.describe_blend(serving, earlier))
    return page(request, "submit", **form.describe(installation.settings, earlier))


@router.post("/submit", openapi_extra=FOR_SUBMITTERS)
def check_form(installation: CurrentInstallation, given: Annotated[dict[str, Any], Body()]) -> dict[str, Any]:
    """The config to trigger with. A mistake is named at once, and a pasted token never reaches Airflow."""
    parsed = parse_submission(given)
    if isinstance(parsed, Blend):
        blends.require_members(
            installation.database, parsed.submissions, installation.settings.family_friendly.minimum
        )
    else:
        admit(parsed, installation.settings)
    return parsed.model_dump(mode="json", exclude_unset=True)


@router.get("/assets/{name}")
def asset(name: Annotated[str, one_of(_ASSET_NAMES)]) -> Response:
    return FileResponse(ASSETS / name, headers={"Cache-Control": "private, max-age=3600"})
