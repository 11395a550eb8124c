"""Read a file of battles, keeping a few bytes for each, and refuse it by line if any row is bad."""

import contextlib
import hashlib
import itertools
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modelyard.errors import BadInput
from modelyard.ranking.files.cells import Coder, Table, key_of
from modelyard.ranking.files.rows import Row, read_rows
from modelyard.ranking.ratings.tally import Outcome, Tally, tally
from modelyard.reading import blaming
from quantizer.text.decoding import BadText

MAX_BATTLES = 20_000_000
_CHUNK = 600  # Rows. Many more are slower, since the garbage collector then keeps looking at them.


@dataclass(frozen=True)
class BattleFile:
    models: list[str]
    table: Table
    keys: NDArray[np.void] | None
    """A hash of each battle's `battle_id`, if the file has them."""

    def __len__(self) -> int:
        return len(self.table)

    def tally(self) -> Tally:
        return tally(self.models, *self.table.T)

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[str, str, str]]:
        """(model_a, model_b, winner), spelt the one way."""
        words = [outcome.name.lower() for outcome in Outcome]
        columns = (column.data for column in self.table[start:stop].T)
        return ((self.models[a], self.models[b], words[won]) for a, b, won in zip(*columns, strict=True))

    def fingerprints(self, lengths: Collection[int]) -> dict[int, str]:
        """A digest of the first n battles for each n. It does not depend on how the file was saved."""
        digest, found = hashlib.sha256(), {}
        for start, stop in itertools.pairwise([0, *sorted(lengths)]):
            for at in range(start, stop, _CHUNK):
                rows = self.rows(at, min(at + _CHUNK, stop))
                digest.update("".join(f"{a}\t{b}\t{winner}\n" for a, b, winner in rows).encode())
            found[stop] = digest.hexdigest()
        return found


def read_battles(path: Path, known: Collection[str] | None = None) -> BattleFile:
    """With `known`, a row that names any other model is bad."""
    with blaming(path), contextlib.closing(read_rows(path)) as rows:
        found = _collect(rows, known)
    if not found:
        raise BadInput(f"{path} holds no battles. Give it a row with model_a, model_b and winner for each.")
    return found


def _collect(rows: Iterator[Row], known: Collection[str] | None) -> BattleFile:
    coder, coded = Coder(known), [np.empty((0, 3), np.int32)]
    keys, key_lines, count = bytearray(), array("q"), 0
    while chunk := list(itertools.islice(rows, _CHUNK)):
        if (count := count + len(chunk)) > MAX_BATTLES:
            raise BadText(f"it has more than the limit of {MAX_BATTLES:,} battles. Split it.")
        lines, model_a, model_b, winners, battle_ids = zip(*chunk, strict=True)
        try:
            coded.append(coder.code(model_a, model_b, winners))
            if battle_ids[0] is not None:
                keys += b"".join(map(key_of, battle_ids))
                key_lines.extend(lines)
        except ValueError:
            _raise_for_first_bad_row(coder, chunk)
            raise
    table = np.concatenate(coded)
    if not keys:
        return BattleFile(list(coder.numbers), table, None)
    return _without_repeated_ids(list(coder.numbers), table, np.frombuffer(keys, "V16"), key_lines)


def _raise_for_first_bad_row(coder: Coder, chunk: Sequence[Row]) -> None:
    """Go through a chunk that failed as a whole again, row by row."""
    for line, model_a, model_b, winner, battle_id in chunk:
        try:
            coder.code([model_a], [model_b], [winner])
            if battle_id is not None:
                key_of(battle_id)
        except ValueError as error:
            raise BadText(str(error), line) from None


def _without_repeated_ids(
    models: list[str], table: Table, keys: NDArray[np.void], lines: Sequence[int]
) -> BattleFile:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    originals = firsts[inverse]
    differs = (table != table[originals]).any(axis=1)
    if differs.any():
        row = int(differs.argmax())
        raise BadText(f"another battle has this battle_id, on line {lines[originals[row]]}.", lines[row])
    firsts.sort()
    return BattleFile(models, table[firsts], keys[firsts])
