"""The leaderboard. It reads the submissions alone, so its speed does not depend on the number of battles."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, BeforeValidator, Field

from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.measure.benchmarks.scores import BenchmarkScore
from modelyard.measure.profiling.settings import STANDARD_LATENCY
from modelyard.measure.profiling.stored_curves import least_throughput_at
from modelyard.ranking.standings import Standing, Standings
from modelyard.ranking.unrated import count_unrated
from modelyard.submissions.listing import column_at
from modelyard.submissions.search import containing
from modelyard.submissions.status import Status
from modelyard.submissions.tags import TagFilter, having
from modelyard.typed import Typed, one_of, tidy

Sort = Literal[
    "celo_rating",
    "num_battles",
    "win_ratio",
    "thumbs_up_ratio",
    "num_feedback",
    "family_friendly_score",
    "throughput_at_target",
    "model_num_parameters",
    "timestamp",
    "status",
    "model_name",
    "submission_id",
]
RANKING_GROUPS = ("single", "blended")

_MAX_FRONT = 100
_OR_BLANK = BeforeValidator(lambda given: None if given == "" else given)  # As a form sends it.
_columns = submissions.c


class Query(Typed):
    sort: Sort = "celo_rating"
    descending: bool = True
    status: Status | None = None
    ranking_group: Annotated[Annotated[str, one_of(RANKING_GROUPS)] | None, _OR_BLANK] = Field(
        None, description="`single` or `blended`."
    )
    rating_group: Annotated[Annotated[int, Field(ge=1, le=10**9)] | None, _OR_BLANK] = None
    min_throughput: Annotated[Annotated[float, Field(ge=0, le=10**9)] | None, _OR_BLANK] = Field(
        None, description="The least `throughput_at_least`."
    )
    min_family_friendly: Annotated[Annotated[float, Field(ge=0, le=1)] | None, _OR_BLANK] = None
    tag: TagFilter = []
    search: str = Field(
        "", max_length=200, pattern=r"^[^\x00]*$", description="In id, name, repo, members or developer."
    )
    limit: int = Field(100, ge=1, le=100_000)
    offset: int = Field(0, ge=0, le=10**9)


class Entry(Standing):
    submission_id: str
    model_name: str
    model_repo: str | None
    developer_uid: str | None
    status: Status
    unhealthy_since: datetime | None
    unhealthy_cause: str | None
    timestamp: datetime
    celo_rating: float | None
    celo_low: float | None
    celo_high: float | None
    num_battles: int
    num_wins: int
    num_model_labelled: int = Field(description="Those of `num_battles` that the judge model decided.")
    win_ratio: float | None
    family_friendly_score: float | None
    throughput_3p7s: float | None
    throughput_at_target: float | None
    model_size: str | None
    model_num_parameters: int | None
    quantization: str | None
    gpu_counts: dict[str, int] | None
    benchmark_scores: list[BenchmarkScore] | None = None
    ranking_group: str
    language_model: str | None
    display_name: str
    tags: list[str]
    num_feedback: int
    thumbs_up_ratio: float | None
    thumbs_up_ratio_se: float | None
    throughput_at_least: float | None = Field(
        description="`throughput_at_target` or, if the curve ends below the target, its best throughput."
    )


class Page(BaseModel):
    total: int = Field(description="Of submissions that match, on all pages.")
    rating_groups: int = Field(description="More than 1 means that some models never met.")
    latency_target: float = Field(description="The mean seconds of every `throughput_at_target`.")
    unrated_battles: int = Field(description="Counted, and in the ratings after the next lifecycle pass.")
    submissions: list[Entry]
    front: list[Entry] = Field(
        description=f"Up to {_MAX_FRONT} with `pareto`, of `rating_group` or else the first. No other filter applies."
    )


def leaderboard(database: Database, query: Query, latency: float = STANDARD_LATENCY) -> Page:
    conditions = _conditions(query, latency)
    count = sa.select(sa.func.count()).select_from(submissions).where(*conditions)
    ordered = sa.select(_columns.submission_id).where(*conditions).order_by(*_order(query, latency))
    with database.read() as connection:
        shown = connection.scalars(ordered.limit(query.limit).offset(query.offset)).all()
        ends_here = 0 < len(shown) < query.limit or not (shown or query.offset)
        total = query.offset + len(shown) if ends_here else connection.execute(count).scalar_one()
        standings = Standings(connection, latency)
        front = standings.front(query.rating_group or standings.first_with_a_choice or 1)
        front = front[:: math.ceil(len(front) / _MAX_FRONT) or 1]
        entries = _entries(connection, [*shown, *front], standings, latency)
    return Page(
        total=total,
        rating_groups=standings.groups,
        latency_target=latency,
        unrated_battles=count_unrated(database),
        submissions=[entries[each] for each in shown],
        front=[entries[each] for each in front],
    )


def _conditions(query: Query, latency: float) -> list[sa.ColumnElement[bool]]:
    exact = query.model_dump(include={"status", "ranking_group", "rating_group"}, exclude_none=True)
    conditions = [_columns[name] == value for name, value in exact.items()] + having(query.tag)
    if query.min_family_friendly is not None:
        conditions.append(_columns.family_friendly_score >= query.min_family_friendly)
    if query.min_throughput is not None:
        conditions.append(least_throughput_at(latency) >= query.min_throughput)
    if text := tidy(query.search):
        conditions.append(containing(text))
    return conditions


def _order(query: Query, latency: float) -> list[sa.ColumnElement[Any]]:
    key = least_throughput_at(latency) if query.sort == "throughput_at_target" else _columns[query.sort]
    groups_apart = [_columns.rating_group.asc().nulls_last()] if query.sort == "celo_rating" else []
    return [
        *groups_apart,
        (key.desc() if query.descending else key.asc()).nulls_last(),
        _columns.submission_id,
    ]


def _entries(
    connection: sa.Connection, submission_ids: list[str], standings: Standings, latency: float
) -> dict[str, Entry]:
    stored = Entry.model_fields.keys() - {*Standing.model_fields, "throughput_at_least"}
    query = sa.select(
        *(column_at(latency, name) for name in stored),
        least_throughput_at(latency).label("throughput_at_least"),
    )
    rows = connection.execute(query.where(_columns.submission_id.in_(submission_ids))).mappings()
    return {row["submission_id"]: Entry(**row, **standings.of(row["submission_id"])) for row in rows}
