"""The leaderboard, and the export of all records."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from modelyard.gateway.routes import CurrentInstallation
from modelyard.ranking import leaderboard
from modelyard.submissions import exports
from modelyard.submissions.exports import Format
from modelyard.web.dependencies import Limit, StatusFilter

router = APIRouter(prefix="/api", tags=["leaderboard"])


class PageQuery(leaderboard.Query):
    status: StatusFilter = None
    limit: Limit = 50


@router.get("/leaderboard")
def get_leaderboard(
    installation: CurrentInstallation, query: Annotated[PageQuery, Query()]
) -> leaderboard.Page:
    """Counts are current. Ratings are those of the last lifecycle run or import."""
    return leaderboard.leaderboard(installation.database, query)


@router.get("/export", response_model=list[leaderboard.RankedSummary])
def export(
    installation: CurrentInstallation, kind: Annotated[Format, Query(alias="format")] = Format.JSON
) -> Response:
    """Every submission with its rank, as `modelyard export` writes them. `X-Total-Count` is their number."""
    rows = [each.model_dump(mode="json") for each in leaderboard.ranked_records(installation.database)]
    return Response(
        exports.encode(rows, leaderboard.RankedSummary, kind),
        media_type=exports.MEDIA_TYPES[kind],
        headers={"X-Total-Count": str(len(rows))},
    )
