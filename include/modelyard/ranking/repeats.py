"""Which battles of a file without ids are stored already, and where that cannot be told.

Two models meet many times, so equal models and winner prove nothing. A battle is known by its whole row where that
tells it from others, or by its place in a file that has only grown since it was imported.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from modelyard.ranking.files.reader import BattleFile
from modelyard.ranking.ratings.tally import Integers

Mask = NDArray[np.bool_]

SHORT_FILE = 20
"""Another file can begin with fewer battles than this by chance, so `--as-new` overrides such a match."""

_DISTINCT_SHARE = 0.9  # Two votes may fall in one second. A column of days or of topics repeats far more.
_ODD = 0x1E3779B97F4A7C15


@dataclass(frozen=True)
class EarlierFile:
    fingerprint: str
    battles: int
    continued: bool
    """Whether a longer version of it has been imported."""


@dataclass(frozen=True)
class Stored:
    """Imported battles. A kind is a number for a model_a, model_b and winner, as in `BattleFile.kinds`."""

    kinds: Integers
    details: Integers
    """These two are of the battles that came in the file's layout."""
    other_kinds: Integers
    """The kinds that came in other layouts, whose details cannot be compared with the file's."""


@dataclass(frozen=True)
class Repeats:
    known: Mask
    unclear: int
    """How many of the others may be stored too."""
    continues: EarlierFile | None = None


def find_repeats(
    file: BattleFile, stored: Stored, earlier: Sequence[EarlierFile], *, as_new: bool
) -> Repeats:
    kinds = file.kinds()
    ours, theirs = file.details + kinds * _ODD, stored.details + stored.kinds * _ODD
    equal, in_other_layout = _matched(ours, theirs), np.isin(kinds, stored.other_kinds)

    start = _longest_start(file, earlier)
    # The same results at other times, or in other conversations, are other battles.
    if start and not (equal | in_other_layout)[: start.battles].any():
        start = None
    if start and as_new and start.battles < min(SHORT_FILE, len(file)):
        start = None
    known = np.arange(len(file)) < (start.battles if start else 0)

    if _rows_are_distinct(file, ours, theirs):
        # A row whose time or number is stored for another battle: it was corrected, or the numbers start again.
        changed = ~known & ~equal & _is_single(file.details) & _is_in_once(file.details, stored.details)
        if changed.any() and (equal & ~known).any():
            return Repeats(known, int((~known & (equal | changed)).sum()), start)
        known, unclear = known | equal, in_other_layout
    else:
        unclear = np.isin(ours, theirs) | in_other_layout
    if start and _has_only_grown(file, start, earlier):
        return Repeats(known, 0, start)
    return Repeats(known, int((unclear & ~known).sum()), start)


def repeats_without_ids(
    file: BattleFile,
    known: Mask,
    earlier: Sequence[EarlierFile],
    imports: Mapping[datetime, Mapping[int, int]],
) -> int:
    """For a file with ids: how many of its battles may have been imported before they were given ids.

    `imports` has the number of battles of each kind, for earlier imports without ids.
    """
    start = _longest_start(file, [each for each in earlier if each.battles >= SHORT_FILE])
    if start and not known[: start.battles].any():
        return start.battles
    ours = dict(zip(*np.unique(file.kinds()[~known], return_counts=True), strict=True))
    held = (
        each for each in imports.values() if all(ours.get(kind, 0) >= count for kind, count in each.items())
    )
    return min(sum(sum(each.values()) for each in held), len(file))


def _longest_start(file: BattleFile, earlier: Sequence[EarlierFile]) -> EarlierFile | None:
    """The longest earlier file whose battles, in their order, are the first of this one."""
    ours = file.fingerprints({each.battles for each in earlier if each.battles <= len(file)})
    starts = (each for each in earlier if ours.get(each.battles) == each.fingerprint)
    return max(starts, key=lambda each: each.battles, default=None)


def _has_only_grown(file: BattleFile, start: EarlierFile, earlier: Sequence[EarlierFile]) -> bool:
    """Not if it parts from a longer version of the log, or if another imported file was joined to its end."""
    rest = replace(file, table=file.table[start.battles :])
    others = [each for each in earlier if each != start and not each.continued]
    return not start.continued and not _longest_start(rest, others)


def _rows_are_distinct(file: BattleFile, ours: Integers, theirs: Integers) -> bool:
    """Whether an equal row is the same battle, and not another one with the same result."""
    if file.names_an_event:
        return all(len(np.unique(rows)) >= _DISTINCT_SHARE * len(rows) for rows in (ours, theirs))
    return len(file) >= SHORT_FILE and bool(_is_single(file.details).all())


def _matched(ours: Integers, theirs: Integers) -> Mask:
    """Each of `theirs` matches one of `ours` at most."""
    order = np.argsort(ours, kind="stable")
    earlier_copies = np.empty_like(order)
    earlier_copies[order] = np.arange(len(ours)) - np.searchsorted(ours[order], ours[order])
    return earlier_copies < _copies(ours, theirs)


def _is_single(values: Integers) -> Mask:
    return _is_in_once(values, values)


def _is_in_once(values: Integers, among: Integers) -> Mask:
    return np.asarray(_copies(values, among) == 1)


def _copies(values: Integers, among: Integers) -> Integers:
    among = np.sort(among)
    return np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left")
