"""Stored battles. Each is stored once, in one transaction with the counts on its two submissions."""

import itertools
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import battles, now, open_pairs, submissions
from modelyard.errors import Conflict, Missing
from modelyard.ranking.settings import RatingSettings

LOCK = "battles"
"""Every writer holds it, so ids are committed in their order."""
VOTE_WITHIN = timedelta(hours=24)

_BATCH = 10_000
_INTERNAL = ("key", "conversation", "voter", "layout", "details", "occasion")


class Source(StrEnum):
    API = "api"
    IMPORT = "import"
    JUDGE = "judge"


class Battle(NamedTuple):
    model_a: str
    model_b: str
    winner: str
    """`model_a`, `model_b` or `tie`."""
    key: str | None = None
    """No two battles share one."""
    conversation: int | None = None
    voter: int | None = None
    """These two are `labels.label` of the ids."""
    layout: int | None = None
    details: int | None = None
    occasion: int | None = None
    """These three know an imported row again that has no id. See `files.details`."""


def open_pair(
    database: Database, model_a: str, model_b: str, conversation: int | None = None, voter: int | None = None
) -> str:
    """Remember who is behind two replies, and return the id that a vote has to name."""
    pair = {"battle_id": secrets.token_hex(16), "model_a": model_a, "model_b": model_b, "at": now()}
    with database.write(lock="pairs") as connection:
        connection.execute(open_pairs.delete().where(open_pairs.c.at < now() - VOTE_WITHIN))
        connection.execute(open_pairs.insert().values(**pair, conversation=conversation, voter=voter))
    return str(pair["battle_id"])


def vote(
    database: Database,
    battle_id: str,
    winner: str,
    settings: RatingSettings,
    conversation: int | None = None,
    voter: int | None = None,
) -> Battle:
    """Repeating a vote changes nothing, and changing it is refused: its models have been revealed."""
    key = f"{Source.API}:{battle_id}"
    with database.write(lock=LOCK) as connection:
        if cast := connection.execute(battles.select().where(battles.c.key == key)).first():
            if cast.winner != winner:
                raise Conflict(f"This battle already has the vote {cast.winner}. Ask for a new pair.")
            return Battle(cast.model_a, cast.model_b, winner, key, cast.conversation, cast.voter)
        fresh = (open_pairs.c.battle_id == battle_id, open_pairs.c.at >= now() - VOTE_WITHIN)
        if not (pair := connection.execute(open_pairs.select().where(*fresh)).first()):
            raise Missing("This pair does not exist, or is more than a day old. Ask for a new one.")
        battle = Battle(
            pair.model_a, pair.model_b, winner, key, conversation or pair.conversation, voter or pair.voter
        )
        store(connection, [battle], Source.API, None, settings)
        return battle


def add_judged(database: Database, battle: Battle, judge: str, settings: RatingSettings) -> None:
    with database.write(lock=LOCK) as connection:
        if not stored_keys(connection, [battle.key]):
            store(connection, [battle], Source.JUDGE, judge, settings)


def stored_keys(within: Database | sa.Connection, keys: Iterable[str | None]) -> set[str]:
    return set(within.scalars(sa.select(battles.c.key).where(battles.c.key.in_(list(keys)))))


def batches(found: Iterable[Battle]) -> Iterator[list[Battle]]:
    rest = iter(found)
    while batch := list(itertools.islice(rest, _BATCH)):
        yield batch


def store(
    connection: sa.Connection,
    new: Iterable[Battle],
    source: Source,
    judge: str | None,
    settings: RatingSettings,
) -> None:
    at, counts = now(), Counts()
    for batch in batches(new):
        shared = battles.insert().values(source=source, judge=judge, at=at)
        connection.execute(shared, [battle._asdict() for battle in batch])
        for battle in batch:
            counts.add(battle.model_a, battle.model_b, battle.winner, source, 1)
    counts.add_to_submissions(connection, rated=source in rated_sources(settings), last_battle_at=at)


def rated_sources(settings: RatingSettings) -> list[Source]:
    return [source for source in Source if settings.include_judge or source != Source.JUDGE]


class Counts:
    """Battles, wins and model-labelled battles by submission."""

    def __init__(self) -> None:
        self.battles, self.wins, self.labelled = Counter[str](), Counter[str](), Counter[str]()

    def add(self, model_a: str, model_b: str, winner: str, source: str, count: int) -> None:
        for side, model in (("model_a", model_a), ("model_b", model_b)):
            self.battles[model] += count
            if winner == side:
                self.wins[model] += count
            if source == Source.JUDGE:
                self.labelled[model] += count

    def add_to_submissions(self, connection: sa.Connection, *, rated: bool = True, **also: Any) -> None:
        columns = submissions.c
        played, won = columns.num_battles + sa.bindparam("battles"), columns.num_wins + sa.bindparam("wins")
        totals = {
            "num_battles": played,
            "num_wins": won,
            "win_ratio": sa.cast(won, sa.Double) / played,
            "num_model_labelled": columns.num_model_labelled + sa.bindparam("labelled"),
        }
        update = submissions.update().where(columns.submission_id == sa.bindparam("model"))
        rows = [
            {"model": model, "battles": count, "wins": self.wins[model], "labelled": self.labelled[model]}
            for model, count in self.battles.items()
        ]
        if rows:
            connection.execute(update.values(totals | also if rated else also), rows)


def list_battles(database: Database, *, limit: int, before: int | None = None) -> list[dict[str, Any]]:
    """Newest first. `before` is the `id` at which the last page ended."""
    query = sa.select(*(column for column in battles.c if column.name not in _INTERNAL))
    query = query if before is None else query.where(battles.c.id < before)
    rows = database.rows(query.order_by(battles.c.id.desc()).limit(limit))
    return [row._asdict() | {"model_labelled": row.source == Source.JUDGE} for row in rows]


def submission_ids(database: Database) -> set[str]:
    return set(database.scalars(sa.select(submissions.c.submission_id)))
