"""Read a file of battles, keeping a few bytes for each, and refuse it by line if any row is bad."""

import contextlib
import functools
import hashlib
import itertools
import zlib
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modelyard.errors import BadInput
from modelyard.ranking.files.cells import Coder, Table, key_of
from modelyard.ranking.files.details import Details, Occasions
from modelyard.ranking.files.rows import Row, read_rows
from modelyard.ranking.labels import label, plain_id
from modelyard.ranking.ratings.tally import NO_CLUSTER, Integers, Outcome, Tally, tally
from modelyard.reading import errors_about
from modelyard.typed import tidy
from quantizer.text.decoding import BadText

MAX_BATTLES = 20_000_000
_CHUNK = 600  # Rows. Many more are slower, since the garbage collector then keeps looking at them.


@dataclass(frozen=True)
class BattleFile:
    models: list[str]
    table: Table
    keys: NDArray[np.void] | None
    """A hash of each battle's `battle_id`, if the file has them."""
    labels: Integers | None
    """Each battle's conversation and user, if the file names any."""
    details: Integers
    """A digest of each row's other cells. It and the next two serve only an import without ids."""
    layout: int
    occasions: Occasions

    def __len__(self) -> int:
        return len(self.table)

    def tally(self) -> Tally:
        a, b, outcomes = self.table.T
        return tally(self.models, a, b, outcomes, labels=self.labels)

    def kinds(self) -> Integers:
        """A number for each battle, which it shares with all that have the same models and winner."""
        a, b, outcome = self.table.T.astype(np.int64)
        return np.asarray((a * len(self.models) + b) * len(Outcome) + outcome)

    def kind_of(self, model_a: str, model_b: str, winner: str) -> int:
        """Negative if one of the models is not in the file."""
        if model_a not in self._numbers or model_b not in self._numbers:
            return -1 - abs(hash((model_a, model_b, winner))) // 2
        pair = self._numbers[model_a] * len(self.models) + self._numbers[model_b]
        return pair * len(Outcome) + Outcome[winner.upper()]

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {model: number for number, model in enumerate(self.models)}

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
    """For an import, give the `known` submissions. A row that names any other model is then bad."""
    details = Details()
    with errors_about(path), contextlib.closing(read_rows(path, None if known is None else details)) as rows:
        found = _collect(rows, known, details)
    if not found:
        raise BadInput(f"{path} holds no battles. Give it a row with model_a, model_b and winner for each.")
    return found


def _collect(rows: Iterator[Row], known: Collection[str] | None, details: Details) -> BattleFile:
    coder, coded = Coder(known), [np.empty((0, 3), np.int32)]
    keys, key_lines, count = bytearray(), array("q"), 0
    labels, digests = array("q"), array("q")
    label_of = _quick_label if known is None else _stored_label
    while chunk := list(itertools.islice(rows, _CHUNK)):
        if (count := count + len(chunk)) > MAX_BATTLES:
            raise BadText(f"it has more than the limit of {MAX_BATTLES:,} battles. Split it.")
        lines, model_a, model_b, winners, battle_ids, conversations, users, row_details = zip(
            *chunk, strict=True
        )
        if labels or any(conversations) or any(users):
            labels.extend(itertools.repeat(NO_CLUSTER, 2 * (count - len(chunk)) - len(labels)))
            labels.extend(
                map(label_of, itertools.chain.from_iterable(zip(conversations, users, strict=True)))
            )
        if known is not None:
            digests.extend(row_details)
        try:
            coded.append(coder.code(model_a, model_b, winners))
            if battle_ids[0] is not None:
                keys += b"".join(map(key_of, battle_ids))
                key_lines.extend(lines)
        except ValueError:
            _raise_for_first_bad_row(coder, chunk)
            raise
    file = BattleFile(
        models=list(coder.numbers),
        table=np.concatenate(coded),
        keys=None,
        labels=np.frombuffer(labels, np.int64).reshape(-1, 2) if labels else None,
        details=np.frombuffer(digests, np.int64) if digests else np.broadcast_to(np.int64(0), count),
        layout=details.layout,
        occasions=details.occasions(count),
    )
    return _without_repeated_ids(file, np.frombuffer(keys, "V16"), key_lines) if keys else file


def _stored_label(cell: str) -> int:
    return label(cell) or NO_CLUSTER


def _quick_label(cell: str) -> int:
    """Several times as fast. Its rare collisions join two clusters, which is harmless within one file."""
    text = cell.strip() if cell.isascii() else tidy(cell)
    if text[:1] == "0" or text[-2:] in (".0", ",0"):
        text = plain_id(text)
    return zlib.crc32(text.encode("utf-8", "replace"))  # NO_CLUSTER for a blank.


def _raise_for_first_bad_row(coder: Coder, chunk: Sequence[Row]) -> None:
    """Go through a chunk that failed as a whole again, row by row."""
    for line, model_a, model_b, winner, battle_id, *_ in chunk:
        try:
            coder.code([model_a], [model_b], [winner])
            if battle_id is not None:
                key_of(battle_id)
        except ValueError as error:
            raise BadText(str(error), line) from None


def _without_repeated_ids(file: BattleFile, keys: NDArray[np.void], lines: Sequence[int]) -> BattleFile:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    originals = firsts[inverse]
    differs = (file.table != file.table[originals]).any(axis=1)
    if differs.any():
        row = int(differs.argmax())
        raise BadText(f"another battle has this battle_id, on line {lines[originals[row]]}.", lines[row])
    firsts.sort()
    labels = None if file.labels is None else file.labels[firsts]
    return replace(
        file, table=file.table[firsts], keys=keys[firsts], labels=labels, details=file.details[firsts]
    )
