"""Whether battles that have no ids are those of earlier imports over again.

Equal rows prove nothing, since two models meet many times. So this looks for more likeness than chance gives.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

Kinds = NDArray[np.int64]
"""A number for each battle, which it shares with all that have the same models and winner."""

FEWEST = 20
"""Fewer battles than this could well be alike in two different files."""
SUSPECT = 5
"""A file that begins with a whole earlier one of this many is worth asking about."""
RUN = 64
_CHANGES_IN_A_RUN = 24  # Sorted files, and those of one lopsided pair, share runs with fewer.
_SHARE_OF_CHANCE = 0.25
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def shared_run(new: Kinds, stored: Kinds) -> tuple[int, int] | None:
    """The start and stop in `new` of the first long stretch that `stored` has in the same order."""
    if min(len(new), len(stored)) < RUN:
        return None
    changes = np.convolve(new[1:] != new[:-1], np.ones(RUN - 1, np.int32), "valid")
    shared = np.isin(_run_hashes(new), _run_hashes(stored))
    if not (telling := shared & (changes >= _CHANGES_IN_A_RUN)).any():
        return None
    at, gaps = telling.argmax(), np.flatnonzero(~shared)
    return int(gaps[gaps < at].max(initial=-1)) + 1, int(gaps[gaps > at].min(initial=len(shared))) + RUN - 1


def _run_hashes(kinds: Kinds) -> NDArray[np.uint64]:
    hashes = np.zeros(len(kinds) - RUN + 1, np.uint64)
    for offset in range(RUN):
        hashes = (hashes ^ (hashes >> np.uint64(29))) * _MULTIPLIER
        hashes += kinds[offset : offset + len(hashes)].view(np.uint64)
    return hashes


def same_totals(new: Kinds, stored: Kinds, starts: list[int]) -> int | None:
    """The place in `starts` of an import that, alone or with all later ones, is `new` sorted or corrected."""
    ours = np.bincount(new, minlength=stored.max(initial=0) + 1)
    for place, (start, stop) in enumerate(itertools.pairwise([*starts, len(stored)])):
        for earlier in (stored[start:stop], stored[start:]):
            if len(new) / 2 <= len(earlier) <= len(new) * 2:
                theirs = np.bincount(earlier, minlength=len(ours))
                # The mean gap between two counts of one rate, were they drawn apart.
                by_chance = np.sqrt(2 / np.pi * (ours + theirs)).sum()
                if np.abs(ours - theirs).sum() <= _SHARE_OF_CHANCE * by_chance:
                    return place
    return None
