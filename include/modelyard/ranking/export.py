"""Every record with its standing, a batch at a time."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from modelyard.db.database import Database
from modelyard.ranking.standings import Standing, Standings
from modelyard.submissions import listing
from modelyard.submissions.record import Summary

_BATCH = 500


class RankedSummary(Standing, Summary):
    """A row of `modelyard export`."""

    gpu_hours: float | None = Field(description="As in the full record.")


class Export:
    """Those on record when it is made. No connection stays open between batches, however slow the reader."""

    def __init__(self, database: Database, latency: float) -> None:
        self._database, self._latency = database, latency
        self._ids = listing.all_ids(database)
        self.total = len(self._ids)
        with database.read() as connection:
            self._standings = Standings(connection, latency)

    def batches(self) -> Iterator[list[dict[str, Any]]]:
        """As JSON values, newest first."""
        for start in range(0, self.total, _BATCH):
            yield [
                RankedSummary(**row, **self._standings.of(row["submission_id"])).model_dump(mode="json")
                for row in listing.rows_of(self._database, self._ids[start : start + _BATCH], self._latency)
            ]
