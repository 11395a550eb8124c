"""A submission's page, the tab that leads to it, and the assets of all pages."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from modelyard.db.database import Database
from modelyard.gateway.routes import CurrentInstallation, SubmissionId
from modelyard.lifecycle import offers
from modelyard.lifecycle.requests import LIFECYCLE_DAG, OPERATE_DAG, SUBMIT_DAG, Action
from modelyard.ranking import feedback
from modelyard.submissions import ids, submissions
from modelyard.submissions.record import Record
from modelyard.submissions.records import shown_record
from modelyard.submissions.status import LIVE, Status
from modelyard.typed import one_of
from modelyard.web.dependencies import CurrentRuns, Offset
from modelyard.web.pages import dags, submission
from modelyard.web.pages.rendering import ASSETS
from modelyard.web.pages.responses import PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)

_COMMENTS = 20
_ASSET_NAMES = sorted(path.name for path in ASSETS.iterdir())


@router.get("/submissions/{submission_id}")
def show_submission(
    request: Request,
    installation: CurrentInstallation,
    runs: CurrentRuns,
    submission_id: SubmissionId,
    *,
    comments_offset: Offset = 0,
    tab: bool = False,
) -> Response:
    database, settings = installation.database, installation.settings
    record = shown_record(database, submission_id, settings)
    comments = feedback.comments(database, submission_id, limit=_COMMENTS, offset=comments_offset)
    unable = dags.unable(runs, needed=[OPERATE_DAG], awaited=_awaited_dags(database, record))
    needing_a_run = tuple(Action) if OPERATE_DAG in unable else ()
    return page(
        request,
        "submission",
        actions=[each for each in offers.operations(database, settings, record) if each not in needing_a_run],
        targets_to_add=offers.targets_to_add(database, settings, record),
        unable_dags=unable,
        tab=tab,
        **submission.describe(record, datetime.now(UTC), comments, comments_offset),
    )


def _awaited_dags(database: Database, record: Record) -> list[str]:
    awaited = [stage.dag_id for stage in record.stages if stage.state == "running"]
    if record.status in LIVE:
        awaited.append(ids.dag_id(record.submission_id))
    if record.status == Status.PENDING:
        awaited.append(submissions.load(database, record.submission_id).run.dag_id)
        awaited += [] if record.stages else [SUBMIT_DAG]
        awaited += [LIFECYCLE_DAG] if record.gpus_held_by else []
    return awaited


@router.get("/dags/{dag_id}")
def show_dag(request: Request, dag_id: str) -> Response:
    """The tab that Airflow puts on every DAG, ours or not."""
    if dag_id.startswith(ids.DAG_PREFIX):
        return RedirectResponse(f"../submissions/{dag_id.removeprefix(ids.DAG_PREFIX)}?tab=true")
    if dag_id.startswith("modelyard_"):
        return RedirectResponse("../?sort=timestamp")
    return page(
        request, "error", title="Not a submission", message=f"{dag_id} is not one of Modelyard's DAGs."
    )


@router.get("/assets/{name}")
def asset(name: Annotated[str, one_of(_ASSET_NAMES)]) -> Response:
    return FileResponse(ASSETS / name, headers={"Cache-Control": "private, max-age=3600"})
