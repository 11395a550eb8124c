"""Store those battles of a file that are not stored yet."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import battle_imports, battles, now
from modelyard.errors import BadInput
from modelyard.ranking.battles import LOCK, Battle, Source, batches, store
from modelyard.ranking.files.reader import BattleFile
from modelyard.ranking.repeats import (
    EarlierFile,
    Mask,
    Repeats,
    Rows,
    Stored,
    find_repeats,
    repeats_without_ids,
)
from modelyard.ranking.settings import RatingSettings

MAX_IMPORT = 1_000_000
"""New battles in one file. Votes wait while they are stored, and on SQLite give up after a minute."""

_KIND = (battles.c.model_a, battles.c.model_b, battles.c.winner)
_IMPORTED = battles.c.source == Source.IMPORT


@dataclass(frozen=True)
class Imported:
    added: int
    already_stored: int


def import_battles(
    database: Database,
    file: BattleFile,
    settings: RatingSettings,
    *,
    as_new: bool = False,
    dry_run: bool = False,
) -> Imported:
    """All or nothing. `as_new` stores the battles that cannot be told from stored ones."""
    with database.read() if dry_run else database.write(lock=LOCK) as connection:
        query = sa.select(battle_imports.c.fingerprint, battle_imports.c.battles, battle_imports.c.continued)
        earlier = [EarlierFile(*row) for row in connection.execute(query)]
        if file.keys is None:
            repeats = find_repeats(file, _stored(connection, file), earlier, as_new=as_new)
        else:
            known = np.fromiter(_known_by_id(connection, file), np.bool_)
            repeats = Repeats(
                known, repeats_without_ids(file, known, earlier, _imports_without_ids(connection, file))
            )
        added = int((~repeats.known).sum())
        if added > MAX_IMPORT:
            raise BadInput(f"The file has more than {MAX_IMPORT:,} new battles. Import it in parts.")
        if repeats.unclear and not as_new:
            raise BadInput(
                f"{repeats.unclear:,} of the file's {len(file):,} battles cannot be told from ones that were "
                "imported before, and may count twice. Nothing was imported. Remove any that were, and pass "
                "--as-new to store the rest. Battles that have a battle_id from their first import on are "
                "always told apart."
            )
        if added and not dry_run:
            store(connection, _battles(file, ~repeats.known), Source.IMPORT, None, settings)
            if file.keys is None:
                _remember(connection, file, earlier, repeats.continues)
    return Imported(added, len(file) - added)


def _battles(file: BattleFile, wanted: Mask) -> Iterator[Battle]:
    for row, at in zip(itertools.compress(file.rows(), wanted), np.flatnonzero(wanted), strict=True):
        conversation, voter = (None, None) if file.labels is None else file.labels[at].tolist()
        if file.keys is None:
            content = file.layout, int(file.details[at]), int(file.occasions.digests[at])
            yield Battle(*row, None, conversation or None, voter or None, *content)
        else:
            yield Battle(
                *row, f"{Source.IMPORT}:{bytes(file.keys[at]).hex()}", conversation or None, voter or None
            )


def _remember(
    connection: sa.Connection, file: BattleFile, earlier: list[EarlierFile], continues: EarlierFile | None
) -> None:
    fingerprint = file.fingerprints([len(file)])[len(file)]
    if all(each.fingerprint != fingerprint for each in earlier):
        connection.execute(
            battle_imports.insert().values(fingerprint=fingerprint, battles=len(file), at=now())
        )
    if continues:
        shorter = battle_imports.c.fingerprint == continues.fingerprint
        connection.execute(battle_imports.update().where(shorter).values(continued=True))


def _known_by_id(connection: sa.Connection, file: BattleFile) -> Iterator[bool]:
    for batch in batches(_battles(file, np.ones(len(file), np.bool_))):
        query = sa.select(*_KIND, battles.c.key).where(battles.c.key.in_([battle.key for battle in batch]))
        stored = {row.key: Battle(*row) for row in connection.execute(query)}
        for battle in batch:
            if (known := stored.get(battle.key)) and known[:3] != battle[:3]:
                raise BadInput(
                    f"The battle_id of {battle.model_a} against {battle.model_b} ({battle.winner}) is on record "
                    f"for {known.model_a} against {known.model_b} ({known.winner}). Nothing was imported. "
                    "Ids have to be unique over all files: put the file's name in front, for example."
                )
            yield known is not None


def _stored(connection: sa.Connection, file: BattleFile) -> Stored:
    kind_of = functools.lru_cache(maxsize=2**16)(file.kind_of)
    digests = (
        sa.func.coalesce(battles.c[name], 0) for name in ("details", "occasion", "conversation", "voter")
    )
    query = sa.select(*_KIND, *digests).where(battles.c.layout == file.layout)
    rows = connection.execute(query.execution_options(yield_per=10_000))
    alike = np.fromiter(((kind_of(*row[:3]), *row[3:]) for row in rows), (np.int64, 5))
    others = sa.select(*_KIND).distinct().where(_IMPORTED, battles.c.layout.is_distinct_from(file.layout))
    other_kinds = np.fromiter(itertools.starmap(kind_of, connection.execute(others)), np.int64)
    return Stored(Rows(*alike.T), other_kinds)


def _imports_without_ids(connection: sa.Connection, file: BattleFile) -> dict[datetime, Counter[int]]:
    """Those since the last import with ids, which is when a user may have added ids to old battles."""
    last = sa.select(sa.func.max(battles.c.id)).where(_IMPORTED, battles.c.key.is_not(None))
    query = sa.select(battles.c.at, *_KIND, sa.func.count()).group_by(battles.c.at, *_KIND)
    found = defaultdict[datetime, Counter[int]](Counter)  # The battles of one import share their time.
    for at, a, b, winner, count in connection.execute(
        query.where(_IMPORTED, battles.c.id > (connection.scalar(last) or 0))
    ):
        found[at][file.kind_of(a, b, winner)] += count
    return found
