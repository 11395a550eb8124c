"""What the GPUs have cost, and what a load would need."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field
from pydantic_core import to_jsonable_python

from modelyard.costs.plan import Load, Plan, plan
from modelyard.costs.report import Grouping, Line, Period, Report, Total, statement
from modelyard.gateway.routes import CurrentInstallation, SubmissionId
from modelyard.measure.profiling.profiles import profiled_targets
from modelyard.submissions import exports
from modelyard.submissions.exports import Format
from modelyard.submissions.records import get_record

router = APIRouter(prefix="/api", tags=["costs"])


class Export(Period):
    by: Grouping | None = Field(
        None, description="Without it, a row for each day, submission, pool and stage."
    )


@router.get("/costs")
def get_costs(installation: CurrentInstallation, period: Annotated[Period, Query()]) -> Report:
    """As `modelyard costs --json` prints it."""
    return statement(installation.database, period, installation.settings.prices).report()


@router.get("/costs.csv", response_class=Response)
def export_costs(installation: CurrentInstallation, query: Annotated[Export, Query()]) -> Response:
    """As `modelyard costs --csv` prints it. An empty figure is unknown."""
    found = statement(installation.database, query, installation.settings.prices)
    rows, name = to_jsonable_python(found.rows(query.by)), f"costs-{found.days[0]}-to-{found.days[-1]}.csv"
    return Response(
        b"".join(exports.encode([rows], Total if query.by else Line, Format.CSV)),
        media_type=exports.MEDIA_TYPES[Format.CSV],
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


@router.get("/submissions/{submission_id}/plan")
def get_plan(
    installation: CurrentInstallation, submission_id: SubmissionId, load: Annotated[Load, Query()]
) -> Plan:
    """As `modelyard plan --json` prints it."""
    database = installation.database
    return plan(get_record(database, submission_id), load, installation.settings, profiled_targets(database))
