"""Battles that are counted and not yet in the ratings."""

import threading

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import HAS_UNRATED_BATTLES, battles, submissions
from modelyard.ranking.settings import RatingSettings

# A fit of this size is short enough for a request to wait for. Beyond it, a few votes move little.
MAX_BATTLES = 20_000
MAX_MODELS = 200

_columns = submissions.c
_one_fit_at_a_time = threading.Lock()


def count_unrated(database: Database) -> int:
    sides = sa.select(sa.func.sum(_columns.num_battles - _columns.rated_battles)).where(HAS_UNRATED_BATTLES)
    return int(database.scalar(sides) or 0) // 2


def rate_if_quick(database: Database, settings: RatingSettings) -> None:
    """Called by readers and not by votes, so that a burst of votes costs one fit."""
    with _one_fit_at_a_time:
        if count_unrated(database) and _is_quick(database):
            # SciPy takes a second to load, which no other request should wait for.
            from modelyard.ranking.ratings.stored import rate_all

            rate_all(database, settings)


def _is_quick(database: Database) -> bool:
    if database.scalar(sa.select(sa.func.coalesce(sa.func.max(battles.c.id), 0))) > MAX_BATTLES:
        return False
    models = sa.union(sa.select(battles.c.model_a), sa.select(battles.c.model_b)).subquery()
    return bool(database.scalar(sa.select(sa.func.count()).select_from(models)) <= MAX_MODELS)
