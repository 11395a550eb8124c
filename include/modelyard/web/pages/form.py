"""The submit form. Airflow's own form cannot be filled in from a link, as resubmit needs.

The browser chooses the id of the run, and puts it in the page's address as `sent` before it sends the form.
So a reload, or Back, finds what became of it, and a repeat starts no second run.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from modelyard.gateway.routes import CurrentInstallation, possible_id
from modelyard.installation import Installation
from modelyard.lifecycle import blends
from modelyard.lifecycle.minimum import open_to_users
from modelyard.lifecycle.operations import RunRequest
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.intakes import Intake
from modelyard.orchestration.rights import FOR_SUBMITTERS
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from modelyard.submissions.blend import Blend
from modelyard.submissions.formatter import PRESETS
from modelyard.submissions.intake.admission import admit
from modelyard.submissions.record import Record
from modelyard.submissions.records import get_record
from modelyard.submissions.schema import SERVINGS, Submission, parse_submission
from modelyard.submissions.submissions import Run
from modelyard.web.dependencies import CurrentIntakes, CurrentRuns
from modelyard.web.pages import dags
from modelyard.web.pages.responses import MAX_CHOICES, PageRoute, page
from quantizer.schemes import QUANTIZATIONS

router = APIRouter(route_class=PageRoute, include_in_schema=False)

RunId = Annotated[str | None, Query(pattern="^form-[0-9a-f]{16}$")]


@router.get("/submit")
def show_form(
    request: Request,
    installation: CurrentInstallation,
    runs: CurrentRuns,
    intakes: CurrentIntakes,
    *,
    like: str = "",
    blend: bool = False,
    sent: RunId = None,
    tab: bool = False,
) -> Response:
    """With `tab`, the user came from a DAG's tab, and is led to that of the new submission."""
    earlier = get_record(installation.database, possible_id(like)) if like else None
    intake = intakes.intake(sent) if sent else None
    made = intake.submission_id if intake else None
    shared = {
        "earlier": earlier,
        "sent": sent,
        "intake": intake,
        "tab": tab,
        "has_dag": bool(made and tab and dags.can_run(runs, ids.dag_id(made))),
        "unable_dags": dags.unable(runs, needed=[SUBMIT_DAG], awaited=[ids.dag_id(made)] if made else []),
    }
    if earlier.submissions if earlier else blend:
        return page(request, "blend", **shared, **_blend_fields(installation, earlier, intake))
    return page(request, "submit", **shared, **_model_fields(installation.settings, earlier, intake))


@router.post("/submit", openapi_extra=FOR_SUBMITTERS)
def send_form(
    installation: CurrentInstallation,
    runs: CurrentRuns,
    given: Annotated[dict[str, Any], Body()],
    sent: RunId = None,
) -> dict[str, Any]:
    """Return the run's config, and start the run `sent`. A pasted token never reaches Airflow."""
    parsed = parse_submission(given)
    if isinstance(parsed, Blend):
        blends.require_members(
            installation.database, parsed.submissions, installation.settings.family_friendly.minimum
        )
    else:
        admit(parsed, installation.settings)
    conf = parsed.model_dump(mode="json", exclude_unset=True)
    if sent:
        runs.require(SUBMIT_DAG)
        runs.start(RunRequest(Run(SUBMIT_DAG, sent), conf))
    return conf


def _blend_fields(
    installation: Installation, earlier: Record | None, intake: Intake | None
) -> dict[str, Any]:
    usable = open_to_users(installation.database, installation.settings.family_friendly.minimum)
    serving = [each for each in usable[:MAX_CHOICES] if not blends.members_of(installation.database, each)]
    before = earlier.as_submitted() if earlier else {}
    return {"fields": Blend.model_fields, "given": intake.conf if intake else before, "serving": serving}


def _model_fields(settings: Settings, earlier: Record | None, intake: Intake | None) -> dict[str, Any]:
    blank = Submission.model_construct(model_repo="", targets=settings.default_targets).model_dump()
    before = earlier.as_submitted() if earlier else blank
    values = blank | intake.conf if intake else before
    preset = next((name for name, each in PRESETS.items() if each.model_dump() == values["formatter"]), None)
    return {
        "fields": Submission.model_fields,
        "given": values | {"formatter": preset or values["formatter"]},
        "follows": _from_the_source(earlier, values) if earlier else {},
        "quantizations": QUANTIZATIONS,
        "servings": SERVINGS,
        "default_serving": settings.default_serving,
        "pools": list(settings.pools),
    }


def _from_the_source(earlier: Record, values: dict[str, Any]) -> dict[str, list[str]]:
    """The fields that intake filled in, each with the fields that it was worked out from."""
    sources = {
        "revision": ["model_repo"],
        "base_revision": ["base_model"] if earlier.base_model else ["model_repo", "base_model"],
    }
    if earlier.model_name == (earlier.model_repo or "").rstrip("/").rpartition("/")[2]:
        sources["model_name"] = ["model_repo"]
    before = earlier.as_submitted()
    return {name: each for name, each in sources.items() if values.get(name) == before.get(name)}
