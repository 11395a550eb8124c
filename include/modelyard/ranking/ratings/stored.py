"""Rate the stored battles, and keep the result on the submissions."""

from collections.abc import Iterable, Iterator

import numpy as np
import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import battles, submissions
from modelyard.ranking.battles import LOCK, Counts, rated_sources
from modelyard.ranking.ratings.scale import Earlier, Ratings, rate_again
from modelyard.ranking.ratings.tally import NO_CLUSTER, Outcome, Tally, tally
from modelyard.ranking.settings import RatingSettings

Sum = tuple[str, str, str, str, int, int | None, int | None]
"""So many battles of one model_a, model_b, winner and source, with their conversation and voter."""

_FITTED = ("celo_rating", "celo_low", "celo_high", "rating_group")
_COUNTED = ("num_battles", "num_wins", "num_model_labelled")


def rate_all(database: Database, settings: RatingSettings, *, store: bool = True) -> Ratings:
    """Retired models' battles stay in the fit: they link the generations. Votes go on while it runs."""
    columns = submissions.c
    with database.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(battles.c.id))) or 0
        counts = Counts()
        played = _tally(_sums(connection, settings, battles.c.id <= newest), counts)
        query = sa.select(
            columns.submission_id, columns.celo_rating, columns.rated_battles, columns.rating_group
        )
        earlier = {
            row[0]: Earlier(*row[1:]) for row in connection.execute(query.where(columns.rated_battles > 0))
        }
    ratings = rate_again(played, earlier)
    if store:
        with database.write(lock=LOCK) as connection:
            for row in _sums(connection, settings, battles.c.id > newest):
                counts.add(*row[:5])
            _replace(connection, ratings, counts)
    return ratings


def _sums(
    connection: sa.Connection, settings: RatingSettings, within: sa.ColumnElement[bool]
) -> Iterator[Sum]:
    kind = (battles.c.model_a, battles.c.model_b, battles.c.winner, battles.c.source)
    labels = (battles.c.conversation, battles.c.voter)
    query = sa.select(*kind, sa.func.count(), *labels).group_by(*kind, *labels)
    query = query.where(within, battles.c.source.in_(rated_sources(settings)))
    return iter(connection.execute(query.execution_options(yield_per=10_000)))


def _tally(sums: Iterable[Sum], counts: Counts) -> Tally:
    """Adds them to `counts` too. There may be a sum for each battle, so they are read once, into an array."""
    numbers: dict[str, int] = {}
    outcomes = {outcome.name.lower(): outcome.value for outcome in Outcome}

    def coded() -> Iterator[tuple[int, ...]]:
        for model_a, model_b, winner, source, count, conversation, voter in sums:
            counts.add(model_a, model_b, winner, source, count)
            a, b = numbers.setdefault(model_a, len(numbers)), numbers.setdefault(model_b, len(numbers))
            yield a, b, outcomes[winner], count, conversation or NO_CLUSTER, voter or NO_CLUSTER

    table = np.fromiter(coded(), (np.int64, 6))
    return tally(list(numbers), table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4:])


def _replace(connection: sa.Connection, ratings: Ratings, counts: Counts) -> None:
    # From nothing, since leaving the judge out can leave a model without any battles.
    blank = dict.fromkeys((*_FITTED, "win_ratio")) | dict.fromkeys((*_COUNTED, "rated_battles"), 0)
    connection.execute(submissions.update().where(submissions.c.num_battles > 0).values(blank))
    counts.add_to_submissions(connection)
    rows = [
        {"model": row.submission_id, "rated_battles": row.num_battles}
        | {name: getattr(row, name) for name in _FITTED}
        for row in ratings.rows
    ]
    if rows:
        connection.execute(
            submissions.update().where(submissions.c.submission_id == sa.bindparam("model")), rows
        )
