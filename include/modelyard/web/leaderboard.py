"""The leaderboard, as JSON."""

from typing import Annotated

from fastapi import APIRouter, Query

from modelyard.gateway.routes import CurrentInstallation
from modelyard.ranking import leaderboard
from modelyard.web.paging import Limit

router = APIRouter(prefix="/api/leaderboard", tags=["leaderboard"])


class PageQuery(leaderboard.Query):
    limit: Limit = 50


@router.get("")
def get_leaderboard(
    installation: CurrentInstallation, query: Annotated[PageQuery, Query()]
) -> leaderboard.Page:
    """Counts are current. Ratings are those of the last lifecycle run or import."""
    return leaderboard.leaderboard(installation.database, query)
