"""Each rated submission's rank in its group, and the group's best trade-offs."""

from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from modelyard.db.tables import submissions
from modelyard.measure.profiling.stored_curves import throughput_at
from modelyard.ranking.pareto import unbeaten


class Standing(BaseModel):
    rank: int | None = Field(None, description="Among all of its rating group, whatever the filter.")
    pareto: bool | None = Field(None, description="No other of its group is both better and faster.")
    rating_group: int | None = Field(None, description="Ratings in different groups cannot be compared.")


_UNRATED = Standing().model_dump()


class Standings:
    """Worked out for each request, since a new profile can change who is fastest at any time."""

    def __init__(self, connection: sa.Connection, latency: float) -> None:
        columns = submissions.c
        query = sa.select(
            columns.submission_id, columns.rating_group, columns.celo_rating, throughput_at(latency)
        )
        query = query.where(columns.celo_rating.is_not(None))
        sizes = Counter[int]()
        self._places: dict[str, tuple[int, int, bool]] = {}
        points: dict[int, dict[str, tuple[float, float]]] = defaultdict(dict)
        best_first = query.order_by(columns.celo_rating.desc(), columns.submission_id)
        for model, group, rating, speed in connection.execute(best_first.execution_options(yield_per=1000)):
            sizes[group] += 1
            self._places[model] = group, sizes[group], speed is not None
            if speed is not None:
                points[group][model] = rating, speed
        self._fronts = {group: unbeaten(each) for group, each in points.items()}
        self.groups = len(sizes)
        self.first_with_a_choice = min((group for group in points if len(points[group]) > 1), default=None)
        """The first group in which two models have a throughput."""

    def of(self, submission_id: str) -> dict[str, Any]:
        """The fields of a `Standing`."""
        if submission_id not in self._places:
            return _UNRATED
        group, rank, has_speed = self._places[submission_id]
        pareto = submission_id in self._fronts[group] if has_speed else None
        return {"rank": rank, "pareto": pareto, "rating_group": group}

    def front(self, group: int) -> list[str]:
        """Best first."""
        return sorted(self._fronts.get(group, ()), key=self._places.__getitem__)
