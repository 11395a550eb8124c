"""Which battles of a file without ids are stored already, and where that cannot be told.

Two models meet many times, so equal models and winner prove nothing. A battle is stored if its whole row is, with a
time of day or a conversation of its own, or if it is in a file that has only grown. It is new if its models, winner or
occasion differ from every stored row's. Any other cell may change between exports, and so never makes a battle new.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelyard.ranking.files.details import NO_OCCASION
from modelyard.ranking.files.reader import BattleFile
from modelyard.ranking.ratings.tally import NO_CLUSTER, Integers, Outcome

Mask = NDArray[np.bool_]

SHORT_FILE = 20
"""Another file can begin with fewer battles than this by chance, so `--as-new` overrides such a match."""

_ODD = 0x1E3779B97F4A7C15


@dataclass(frozen=True)
class EarlierFile:
    fingerprint: str
    battles: int
    continued: bool
    """Whether a longer version of it has been imported."""


class Rows(NamedTuple):
    """Imported battles. A kind is a number for a model_a, model_b and winner, as in `BattleFile.kinds`."""

    kinds: Integers
    details: Integers
    occasions: Integers
    conversations: Integers
    voters: Integers

    def where(self, wanted: Mask) -> "Rows":
        return Rows(*(column[wanted] for column in self))

    def whole(self) -> Integers:
        return _combined(self.kinds, self.details)

    def votes(self) -> Integers:
        """All that stays the same when a row is exported again."""
        return _combined(self.kinds, self.occasions, self.conversations, self.voters)

    def results(self) -> Integers:
        return _combined(self.kinds, self.occasions)

    def meetings(self) -> Integers:
        """The models and the occasion, whoever won."""
        return _combined(self.kinds // len(Outcome), self.occasions)


@dataclass(frozen=True)
class Stored:
    alike: Rows
    """The battles that came in the file's layout."""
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
    labels = np.full((len(file), 2), NO_CLUSTER) if file.labels is None else file.labels
    ours, theirs = Rows(file.kinds(), file.details, file.occasions.digests, *labels.T), stored.alike
    timed = file.occasions.timed
    in_conversation = ~timed & (ours.conversations != NO_CLUSTER)
    equal, in_other_layout = _matched(ours.whole(), theirs.whole()), np.isin(ours.kinds, stored.other_kinds)

    start = _longest_start(file, earlier)
    # The same results at other times, or in other conversations, are other battles.
    same_vote = timed & _matched(ours.votes(), theirs.votes())
    if start and not (equal | same_vote | in_other_layout)[: start.battles].all():
        start = None
    if start and as_new and start.battles < min(SHORT_FILE, len(file)):
        start = None
    in_start = np.arange(len(file)) < (start.battles if start else 0)

    # The rest of the file is compared with the stored rows that its start does not account for.
    theirs = theirs.where(~_matched(theirs.votes(), ours.votes()[in_start]))
    equal[~in_start] = _matched(ours.whole()[~in_start], theirs.whole())
    absent = theirs.where(~_matched(theirs.whole(), ours.whole()[~in_start]))
    edited = ~in_start & _may_be_edited(ours, absent, timed)

    known = in_start | (timed & equal & ~edited)
    if _conversations_name_votes(ours.where(in_conversation), theirs, absent):
        known |= in_conversation & equal
    unclear = equal | edited
    if start and _has_only_grown(file, start, earlier):
        unclear &= timed | in_conversation
    else:
        unclear |= in_other_layout
    return Repeats(known, int((unclear & ~known).sum()), start)


def _may_be_edited(ours: Rows, absent: Rows, timed: Mask) -> Mask:
    """Which rows may be one of the `absent`: the stored rows that the file does not have as they were."""
    corrected = np.isin(ours.meetings(), absent.meetings()) | np.isin(ours.details, absent.details)
    redated = np.isin(
        _combined(ours.kinds, ours.conversations), _combined(absent.kinds, absent.conversations)
    )
    return np.asarray(
        np.isin(ours.results(), absent.results())
        | np.where(timed, corrected, redated & (ours.conversations != NO_CLUSTER))
        | np.isin(ours.kinds, absent.kinds[absent.occasions == NO_OCCASION])
        | (np.isin(ours.kinds, absent.kinds) & (ours.occasions == NO_OCCASION))
    )


def _conversations_name_votes(ours: Rows, theirs: Rows, absent: Rows) -> bool:
    """Not once a conversation is seen to be used again, as in a second run over the same questions."""
    sides = ours.details, theirs.details[theirs.conversations != NO_CLUSTER]
    repeated = any(len(np.unique(details)) < len(details) for details in sides)
    return not repeated and not np.isin(ours.occasions, absent.occasions).any()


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


def _combined(*columns: Integers) -> Integers:
    return functools.reduce(lambda so_far, column: so_far * _ODD + column, columns)


def _matched(ours: Integers, theirs: Integers) -> Mask:
    """Each of `theirs` matches one of `ours` at most."""
    order = np.argsort(ours, kind="stable")
    earlier_copies = np.empty_like(order)
    earlier_copies[order] = np.arange(len(ours)) - np.searchsorted(ours[order], ours[order])
    return earlier_copies < _copies(ours, theirs)


def _copies(values: Integers, among: Integers) -> Integers:
    among = np.sort(among)
    return np.searchsorted(among, values, "right") - np.searchsorted(among, values, "left")
