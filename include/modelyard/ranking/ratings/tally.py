"""Battles summed by pair of models. Nothing after this step can depend on their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

NO_CLUSTER = 0


class Outcome(IntEnum):
    MODEL_A = 0
    MODEL_B = 1
    TIE = 2


@dataclass(frozen=True)
class Clustered:
    """The battles whose conversation or user is known. A row stands for `counts` of them."""

    pair: Integers
    """The row of the tally."""
    outcome: NDArray[np.int8]
    counts: Floats
    labels: Integers
    """Two columns, conversation and user. Either may be `NO_CLUSTER`."""

    @classmethod
    def none(cls) -> "Clustered":
        return cls(np.empty(0, np.int64), np.empty(0, np.int8), np.empty(0), np.empty((0, 2), np.int64))

    def take(self, rows: Integers | NDArray[np.bool_]) -> "Clustered":
        return Clustered(self.pair[rows], self.outcome[rows], self.counts[rows], self.labels[rows])


@dataclass(frozen=True)
class Tally:
    """A row for each pair that met. `first` and `second` index `models`; wins and losses are the first's."""

    models: tuple[str, ...]
    first: Integers
    second: Integers
    wins: Floats
    losses: Floats
    ties: Floats
    clustered: Clustered = field(default_factory=Clustered.none)

    @property
    def battles(self) -> Floats:
        return self.wins + self.losses + self.ties

    def by_model(self, as_first: Floats, as_second: Floats) -> Floats:
        """Sum values of pairs for each model, according to the side that it is on."""
        size = len(self.models)
        total = np.bincount(self.first, as_first, size) + np.bincount(self.second, as_second, size)
        return np.asarray(total, np.float64)

    @property
    def battles_by_model(self) -> Floats:
        return self.by_model(self.battles, self.battles)

    def among(self, members: Integers, pairs: Integers, votes: Integers) -> "Tally":
        """The ascending rows `pairs`, with their models (`members`, ascending) and rows of `clustered`."""
        first, second = (np.searchsorted(members, side[pairs]) for side in (self.first, self.second))
        names = tuple(self.models[member] for member in members)
        clustered = self.clustered.take(votes)
        clustered = replace(clustered, pair=np.searchsorted(pairs, clustered.pair))
        return Tally(names, first, second, self.wins[pairs], self.losses[pairs], self.ties[pairs], clustered)


def tally(
    names: Sequence[str],
    model_a: ArrayLike,
    model_b: ArrayLike,
    outcomes: ArrayLike,
    counts: ArrayLike | None = None,
    labels: Integers | None = None,
) -> Tally:
    """`model_a` and `model_b` index `names`. A row stands for one battle, or for its entry in `counts`."""
    size = len(names)
    place = np.argsort(sorted(range(size), key=names.__getitem__)).astype(np.int32)
    a, b = place[np.asarray(model_a, np.int32)], place[np.asarray(model_b, np.int32)]
    outcome = np.asarray(outcomes, np.int8)
    outcome = outcome ^ ((a > b) & (outcome != Outcome.TIE))  # Seen from the model that sorts first.
    keys = (np.minimum(a, b).astype(np.int64) * size + np.maximum(a, b)) * len(Outcome) + outcome
    if counts is None and labels is None:
        keys, counts = np.unique(keys, return_counts=True)
    weights = np.ones(len(keys)) if counts is None else np.asarray(counts, np.float64)
    pairs, row = np.unique(keys // len(Outcome), return_inverse=True)
    table = np.zeros((len(Outcome), len(pairs)))
    np.add.at(table, (keys % len(Outcome), row), weights)
    wins, losses, ties = table
    summed = Tally(tuple(sorted(names)), pairs // size, pairs % size, wins, losses, ties)
    if labels is None:
        return summed
    known, clustered = (labels != NO_CLUSTER).any(axis=1), Clustered(row, outcome, weights, labels)
    return replace(summed, clustered=clustered if known.all() else clustered.take(known))
