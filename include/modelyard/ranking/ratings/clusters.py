"""The variance that votes add by sharing a conversation or a user. The votes that share one are a cluster.

Two estimates are mixed. A model's own clusters give the cluster-robust sandwich, which assumes nothing but needs
many clusters of like size. Where it has few, or one outweighs the rest, a random-effects estimate takes over,
whose one parameter is fitted to the clusters of all models.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from modelyard.ranking.ratings.tally import NO_CLUSTER, Floats, Integers, Tally

MAX_DEGREES = 1e9

_FEW_CLUSTERS = 10  # With this many degrees of freedom of its own, a model gets half of each estimate.
_FULL_SPREAD = 4.0  # Makes a cluster of votes between equals count as one vote.
_SCORES = np.array([1, 0, 0.5])  # By `Outcome`.
_TINY = 1e-100
_ODD = 0x1E3779B97F4A7C15  # Mixes two labels into one.


@dataclass(frozen=True)
class Excess:
    """What one grouping adds to the variance of independent votes."""

    scores: sparse.csr_array
    """For the sandwich: each model's (column) sum of residuals in each cluster (row)."""
    counted: Floats
    """By pair: the part of the squares of `scores` that independent votes have too."""
    pooled: Floats
    """By model: the share that comes from the random-effects estimate."""
    expected: Floats
    """By model: the whole excess, by the random-effects estimate."""
    noise: Floats
    """By model: the sampling variance of the mixed estimate."""


def excesses(tally: Tally, chance: Floats) -> Iterator[tuple[int, Excess]]:
    """Each with its sign: by conversation, plus by user, minus by both, which the first two count twice."""
    conversation, user = tally.clustered.labels.T
    by_conversation = _excess(tally, chance, conversation, default_spread=_FULL_SPREAD)
    # If one user or judge cast all the votes, the ratings are of that one's preferences.
    by_user = _excess(tally, chance, user, default_spread=None)
    yield from ((1, each) for each in (by_conversation, by_user) if each)
    if by_conversation and by_user:
        has_both = (conversation != NO_CLUSTER) & (user != NO_CLUSTER)
        both = np.where(has_both, conversation * _ODD + user, NO_CLUSTER)
        if by_both := _excess(tally, chance, both, default_spread=None):
            yield -1, by_both


def degrees_of_freedom(information: Floats, parts: list[tuple[int, Excess]]) -> Floats:
    """Satterthwaite's, for each model's variance. `information` is by model."""
    variance = 1 / information + np.maximum(sum(sign * part.expected for sign, part in parts), 0)
    noise = sum(part.noise for sign, part in parts if sign > 0)
    return np.asarray((2 * variance**2 / (noise + _TINY)).clip(1, MAX_DEGREES), np.float64)


def conversations_by_model(tally: Tally) -> Floats:
    """A vote whose conversation is unknown counts as one."""
    rows, cluster = _by_cluster(tally.clustered.labels[:, 0], tally.clustered.counts)
    cells = _Cells(tally, tally.clustered.pair[rows], cluster)
    return tally.battles_by_model - cells.by_model(cells.sum(tally.clustered.counts[rows]) - 1)


def _by_cluster(labels: Integers, counts: Floats) -> tuple[Integers, Integers]:
    """The rows of the clusters that have several votes, cluster by cluster, and the number of each row's."""
    rows = np.argsort(labels)
    cluster = (np.diff(labels[rows], prepend=NO_CLUSTER) != 0).cumsum()
    shared = (labels[rows] != NO_CLUSTER) & (np.bincount(cluster, counts[rows])[cluster] > 1)
    return rows[shared], cluster[shared]


class _Cells:
    """A cell is one model in one cluster. Each vote is in two, those of its `first` and `second` model."""

    def __init__(self, tally: Tally, pair: Integers, cluster: Integers) -> None:
        self._size = len(tally.models)
        keys = np.concatenate([cluster * self._size + side[pair] for side in (tally.first, tally.second)])
        order = np.argsort(keys, kind="stable")  # Nearly in order already, which np.unique cannot use.
        keys = keys[order]
        starts = np.diff(keys, prepend=-1) != 0
        keys, cell = keys[starts], np.empty(len(order), np.int32)
        cell[order] = starts.cumsum(dtype=np.int32) - 1
        self.first, self.second = np.split(cell, 2)
        self.cluster, self.model = np.divmod(keys, self._size)

    def sum(self, by_vote: Floats, second_sign: int = 1) -> Floats:
        first, second = (np.bincount(side, by_vote, len(self.model)) for side in (self.first, self.second))
        return np.asarray(first + second_sign * second, np.float64)

    def by_model(self, by_cell: Floats) -> Floats:
        return np.asarray(np.bincount(self.model, by_cell, self._size), np.float64)


@dataclass(frozen=True)
class _RandomEffects:
    """Each cluster shifts each model's strength at random. `spread` is the variance of those shifts.

    The variance of a cell's sum of residuals is then `information + spread * products`. The arrays are by cell.
    """

    information: Floats
    products: Floats
    """The sum, over every two different votes in the cell, of the product of their information."""
    leverage: Floats
    """The cell's share of its model's information. The fit absorbs that much of the cell's residuals."""
    slope: Floats
    """What is left of `products` after the fit."""

    def variance(self, spread: float) -> Floats:
        return self.information + spread * self.products

    def variance_after_fit(self, spread: float) -> Floats:
        return self.information * (1 - self.leverage) + spread * self.slope + _TINY

    def fit(self, sums: Floats, squares: Floats, overlap: Floats) -> tuple[float, float] | None:
        """`spread` by reweighted least squares, and its variance. None if no model has a second cluster."""
        usable = (self.products > 0) & (self.leverage < 1 - 1e-9)
        if not usable.any():
            return None
        spread, surplus = 1.0, sums**2 - squares * (1 - self.leverage)
        for _ in range(6):
            weights = usable * self.slope / self.variance_after_fit(spread) ** 2
            spread = max(float(weights @ surplus / (weights @ self.slope)), 0)
        return spread, float(2 / (weights * self.slope * (1 - self.leverage) / overlap).sum())


def _excess(tally: Tally, chance: Floats, labels: Integers, default_spread: float | None) -> Excess | None:
    """None if no votes share a label, or if nothing shows how alike they are and there is no default."""
    rows, cluster = _by_cluster(labels, tally.clustered.counts)
    if not len(rows):
        return None
    votes = tally.clustered
    pair, outcome, counts = votes.pair[rows], votes.outcome[rows], votes.counts[rows]
    cells = _Cells(tally, pair, cluster)
    del rows, cluster  # There may be millions of votes.
    residuals, per_vote = _SCORES[outcome] - chance[pair], (chance * (1 - chance))[pair]
    by_pair = tally.battles * chance * (1 - chance)
    by_model = tally.by_model(by_pair, by_pair)
    # Opponents share their residuals. This is 2 for a model with one opponent, and 1 for one with very many.
    overlap = 1 + tally.by_model(by_pair**2, by_pair**2) / by_model**2

    information = cells.sum(counts * per_vote)
    products = (information**2 - cells.sum(counts * per_vote**2)).clip(0)
    all_products, leverage = cells.by_model(products), (information / by_model[cells.model]).clip(0, 1)
    slope = (products * (1 - 2 * leverage) + leverage**2 * all_products[cells.model]).clip(0)
    effects = _RandomEffects(information, products, leverage, slope)
    sums, squares = cells.sum(counts * residuals, -1), cells.sum(counts * residuals**2)
    if fitted := effects.fit(sums, squares, overlap[cells.model]):
        spread, spread_noise = fitted
    elif default_spread:
        spread, spread_noise = default_spread, 0
    else:
        return None

    # A vote goes into the sandwich as far as both of its models have the clusters for one.
    degrees = (all_products**2 / (cells.by_model(products**2) + _TINY) - 1).clip(0)
    trust = degrees / (degrees + _FEW_CLUSTERS)
    first, second = trust[tally.first[pair]], trust[tally.second[pair]]
    weights = counts * np.minimum(first, second)
    less_trusted = np.where(first <= second, cells.first, cells.second)
    del first, second
    restore = effects.variance(spread) / effects.variance_after_fit(spread)
    scale = np.sqrt(weights * counts * restore[less_trusted])
    own_share = cells.by_model(cells.sum(weights * per_vote)) / (cells.by_model(information) + _TINY)

    per_spread = all_products / by_model**2
    own_noise = 2 * cells.by_model((products > 0) * effects.variance(spread) ** 2) / by_model**4
    shape = (cells.cluster[-1] + 1, len(tally.models))
    return Excess(
        scores=sparse.csr_array((cells.sum(scale * residuals, -1), (cells.cluster, cells.model)), shape),
        counted=np.asarray(np.bincount(pair, weights * residuals**2, len(chance)), np.float64),
        pooled=(1 - own_share) * spread * per_spread / overlap,
        expected=spread * per_spread,
        noise=own_share**2 * own_noise + (1 - own_share**2) * spread_noise * per_spread**2,
    )
