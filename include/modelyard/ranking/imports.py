"""Store those battles of a file that are not on record yet."""

import itertools
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import battle_imports, battles, now
from modelyard.errors import BadInput
from modelyard.ranking import repeats
from modelyard.ranking.battles import LOCK, Battle, Source, batches, store
from modelyard.ranking.files.reader import BattleFile
from modelyard.ranking.settings import RatingSettings

MAX_IMPORT = 1_000_000
"""New battles in one file. Votes wait while they are stored, and on SQLite give up after a minute."""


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
    """All or nothing. Battles are known again by their `battle_id`, or else by the file that they were in."""
    with database.read() if dry_run else database.write(lock=LOCK) as connection:
        if file.keys is None:
            known, fingerprint = _earlier_file(connection, file)
            if 0 < known < min(repeats.FEWEST, len(file)):
                if not as_new:
                    raise _counts_twice(f"Battles 1 to {known} are those of an earlier file")
                known = 0
            new: Iterator[Battle] = (Battle(*row) for row in file.rows(known))
        else:
            known, fingerprint = 0, None
            keys = (f"{Source.IMPORT}:{bytes(key).hex()}" for key in file.keys)
            new = _new_by_id(
                connection, (Battle(*row, key) for row, key in zip(file.rows(), keys, strict=True))
            )
        added = list(itertools.islice(new, MAX_IMPORT + 1))
        if len(added) > MAX_IMPORT:
            raise BadInput(f"The file has more than {MAX_IMPORT:,} new battles. Import it in parts.")
        if len(added) >= repeats.FEWEST and not as_new:
            _refuse_repeats(connection, added, known)
        if added and not dry_run:
            if fingerprint:
                connection.execute(
                    battle_imports.insert().values(fingerprint=fingerprint, battles=len(file), at=now())
                )
            store(connection, added, Source.IMPORT, None, settings)
    return Imported(len(added), len(file) - len(added))


def _earlier_file(connection: sa.Connection, file: BattleFile) -> tuple[int, str]:
    """The length of the longest whole earlier file at the start of this one, and this one's fingerprint."""
    size, length = len(file), battle_imports.c.battles
    query = sa.select(length, battle_imports.c.fingerprint)
    earlier = connection.execute(query.where(length.between(min(repeats.SUSPECT, size), size))).all()
    ours = file.fingerprints({size, *(each.battles for each in earlier)})
    return max((each.battles for each in earlier if ours[each.battles] == each.fingerprint), default=0), ours[
        size
    ]


def _new_by_id(connection: sa.Connection, found: Iterator[Battle]) -> Iterator[Battle]:
    query = sa.select(*(battles.c[name] for name in Battle._fields))
    for batch in batches(found):
        rows = connection.execute(query.where(battles.c.key.in_([battle.key for battle in batch])))
        stored = {row.key: Battle(*row) for row in rows}
        for battle in batch:
            if (known := stored.get(battle.key)) is None:
                yield battle
            elif known != battle:
                raise BadInput(
                    f"The battle_id of {battle.model_a} against {battle.model_b} ({battle.winner}) is on record "
                    f"for {known.model_a} against {known.model_b} ({known.winner}). Nothing was imported. "
                    "Ids have to be unique over all files: put the file's name in front, for example."
                )


def _refuse_repeats(connection: sa.Connection, added: list[Battle], known: int) -> None:
    """`known` battles came before these in their file."""
    kinds: dict[tuple[str, ...], int] = {}
    new = np.array([kinds.setdefault(battle[:3], len(kinds)) for battle in added])
    stored, starts = _newest_imported(connection, kinds, without_ids=added[0].key is not None)
    if run := repeats.shared_run(new, stored):
        likeness = f"Battles {known + run[0] + 1:,} to {known + run[1]:,} are on record in that order"
    # What a log has gained since its last import is new, however like that import it is.
    elif not known and (place := repeats.same_totals(new, stored, list(starts.values()))) is not None:
        when = f"{list(starts)[place]:%Y-%m-%d at %H:%M} UTC"
        likeness = f"The file looks like what was imported on {when}, sorted or corrected"
    else:
        return
    raise _counts_twice(likeness)


def _counts_twice(likeness: str) -> BadInput:
    return BadInput(
        f"{likeness}, and would count twice. Nothing was imported. "
        "Keep only the battles that are new, or pass --as-new if they all are."
    )


def _newest_imported(
    connection: sa.Connection, kinds: dict[tuple[str, ...], int], *, without_ids: bool
) -> tuple[repeats.Kinds, dict[datetime, int]]:
    """Oldest first, and where each import starts among them. The battles of one import share their time."""
    columns = battles.c
    wanted = [columns.source == Source.IMPORT, *([columns.key.is_(None)] if without_ids else [])]
    oldest = sa.select(columns.id).where(*wanted).order_by(columns.id.desc()).offset(MAX_IMPORT).limit(1)
    query = sa.select(columns.model_a, columns.model_b, columns.winner, columns.at).order_by(columns.id)
    query = query.where(*wanted, columns.id > (connection.scalar(oldest) or 0))
    stored, starts = array("q"), dict[datetime, int]()
    for a, b, winner, at in connection.execute(query.execution_options(yield_per=10_000)):
        starts.setdefault(at, len(stored))
        stored.append(kinds.setdefault((a, b, winner), len(kinds)))
    return np.array(stored, np.int64), starts
