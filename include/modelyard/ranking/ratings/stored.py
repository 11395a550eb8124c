"""Rate the stored battles, and keep the result on the submissions."""

from collections.abc import Sequence

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import battles, submissions
from modelyard.ranking.battles import LOCK, Counts, rated_sources
from modelyard.ranking.ratings.scale import Earlier, Ratings, rate_again
from modelyard.ranking.ratings.tally import Outcome, Tally, tally
from modelyard.ranking.settings import RatingSettings

Sum = tuple[str, str, str, str, int]
"""So many battles of one model_a, model_b, winner and source."""

_FITTED = ("celo_rating", "celo_low", "celo_high", "rating_group")
_COUNTED = ("num_battles", "num_wins", "num_model_labelled")


def rate_all(database: Database, settings: RatingSettings, *, store: bool = True) -> Ratings:
    """Retired models' battles stay in the fit: they link the generations. Votes go on while it runs."""
    columns = submissions.c
    with database.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(battles.c.id))) or 0
        sums = _sums(connection, settings, battles.c.id <= newest)
        query = sa.select(
            columns.submission_id, columns.celo_rating, columns.rated_battles, columns.rating_group
        )
        earlier = {
            row[0]: Earlier(*row[1:]) for row in connection.execute(query.where(columns.rated_battles > 0))
        }
    ratings = rate_again(_tally(sums), earlier)
    if store:
        counts = Counts()
        for row in sums:
            counts.add(*row)
        with database.write(lock=LOCK) as connection:
            for row in _sums(connection, settings, battles.c.id > newest):
                counts.add(*row)
            _replace(connection, ratings, counts)
    return ratings


def _sums(
    connection: sa.Connection, settings: RatingSettings, within: sa.ColumnElement[bool]
) -> Sequence[Sum]:
    kind = (battles.c.model_a, battles.c.model_b, battles.c.winner, battles.c.source)
    query = sa.select(*kind, sa.func.count()).where(within, battles.c.source.in_(rated_sources(settings)))
    return connection.execute(query.group_by(*kind)).all()


def _tally(sums: Sequence[Sum]) -> Tally:
    numbers: dict[str, int] = {}
    model_a = [numbers.setdefault(row[0], len(numbers)) for row in sums]
    model_b = [numbers.setdefault(row[1], len(numbers)) for row in sums]
    outcomes = [Outcome[row[2].upper()] for row in sums]
    return tally(list(numbers), model_a, model_b, outcomes, [row[4] for row in sums])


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
