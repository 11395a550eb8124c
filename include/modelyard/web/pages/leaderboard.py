"""The leaderboard's page, and Compare."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request, Response

from modelyard.errors import BadInput
from modelyard.gateway.routes import CurrentInstallation, possible_id
from modelyard.measure.benchmarks.scores import side_by_side
from modelyard.ranking.leaderboard import RANKING_GROUPS, leaderboard
from modelyard.submissions.listing import count_records
from modelyard.submissions.records import shown_record
from modelyard.submissions.status import Status
from modelyard.web.leaderboard import PageQuery, rate_new_votes
from modelyard.web.pages import comparison, plots
from modelyard.web.pages.responses import PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False, dependencies=[Depends(rate_new_votes)])


class Filters(PageQuery):
    def link(self, **changes: Any) -> str:
        """A change starts again from the first page, unless it is a change of page."""
        changed = self.model_copy(update={"offset": 0} | changes)
        return f"?{urlencode(changed.model_dump(mode='json', exclude_defaults=True), doseq=True)}"


@router.get("/")
def show_leaderboard(
    request: Request, installation: CurrentInstallation, filters: Annotated[Filters, Query()]
) -> Response:
    board = leaderboard(installation.database, filters, installation.settings.latency_target)
    if not board.total and not count_records(installation.database):
        return page(request, "welcome")
    return page(
        request,
        "leaderboard",
        board=board,
        benchmarks=side_by_side([entry.benchmark_scores for entry in board.submissions]),
        filters=filters,
        statuses=list(Status),
        ranking_groups=RANKING_GROUPS,
        plot=plots.rating_against_throughput(board),
        # A column of ratings has one scale. The other groups' rows lead to a page of their own.
        rated_group=min(filter(None, (entry.rating_group for entry in board.submissions)), default=None),
        max_compared=comparison.MAX_COMPARED,
        lifecycle_schedule=installation.settings.lifecycle.schedule,
    )


@router.get("/compare")
def compare(request: Request, installation: CurrentInstallation) -> Response:
    chosen = list(dict.fromkeys(request.query_params.getlist("id")))
    if not 2 <= len(chosen) <= comparison.MAX_COMPARED:
        raise BadInput(f"Tick 2 to {comparison.MAX_COMPARED} submissions on the leaderboard to compare them.")
    database, settings = installation.database, installation.settings
    records = [
        shown_record(database, possible_id(each), settings, settings.latency_target) for each in chosen
    ]
    return page(request, "compare", **comparison.describe(records, settings.latency_target))
