"""The leaderboard, and the export of all records."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse

from modelyard.gateway.routes import CurrentInstallation
from modelyard.ranking import leaderboard
from modelyard.ranking.export import Export, RankedSummary
from modelyard.ranking.unrated import rate_if_quick
from modelyard.submissions import exports
from modelyard.submissions.exports import Format
from modelyard.web.dependencies import Limit, StatusFilter


def rate_new_votes(installation: CurrentInstallation) -> None:
    """A dependency of the routes that rank."""
    rate_if_quick(installation.database, installation.settings.ratings)


router = APIRouter(prefix="/api", tags=["leaderboard"], dependencies=[Depends(rate_new_votes)])


class PageQuery(leaderboard.Query):
    status: StatusFilter = None
    limit: Limit = 50


@router.get("/leaderboard")
def get_leaderboard(
    installation: CurrentInstallation, query: Annotated[PageQuery, Query()]
) -> leaderboard.Page:
    """Counts are current, and so are the ratings unless there are `unrated_battles`."""
    return leaderboard.leaderboard(installation.database, query, installation.settings.latency_target)


@router.get("/export", response_model=list[RankedSummary])
def export(
    installation: CurrentInstallation, kind: Annotated[Format, Query(alias="format")] = Format.JSON
) -> Response:
    """Every submission with its rank, as `modelyard export` writes them. `X-Total-Count` is their number."""
    found = Export(installation.database, installation.settings.latency_target)
    return StreamingResponse(
        exports.encode(found.batches(), RankedSummary, kind),
        media_type=exports.MEDIA_TYPES[kind],
        headers={"X-Total-Count": str(found.total)},
    )
