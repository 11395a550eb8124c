"""The Bradley-Terry fit: the chance that a beats b is the logistic of their difference in strength."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from modelyard.ranking.ratings.covariance import Covariance, covariance, laplacian
from modelyard.ranking.ratings.tally import Floats, Integers, Tally

POINTS = 400 / math.log(10)
"""Elo points in one unit of log odds."""

_MAX_STEPS = 200
_LAST_STEP = 1e-4  # Newton's method leaves about the square of its last step.


@dataclass(frozen=True)
class Group:
    """Models that a chain of battles links. Only differences between their `points` mean anything."""

    tally: Tally
    points: Floats
    covariance: Covariance

    def margins(self, weights: Floats) -> Floats:
        """Half the 95% interval of each model's distance from a weighted mean of the group, in points."""
        return POINTS * self.covariance.margins(weights)

    def leads(self, members: Integers) -> tuple[Floats, Floats]:
        """By how much each of `members` (a row) leads each other (a column), and the variance of that."""
        leads = self.points[members, None] - self.points[members]
        return leads, POINTS**2 * self.covariance.of_leads(members, leads / POINTS)


def fit(tally: Tally) -> list[Group]:
    """Fit each group by itself. The one with the most battles comes first."""
    count, labels = _components(len(tally.models), tally.first, tally.second, "weak")
    if count == 1:  # Saves a copy of every clustered vote.
        return [fit_group(tally)]
    of_pairs = labels[tally.first]
    of_votes = of_pairs[tally.clustered.pair]
    parts = map(tally.among, *(_positions(each, count) for each in (labels, of_pairs, of_votes)))
    return [fit_group(part) for part in sorted(parts, key=lambda part: (-part.battles.sum(), part.models))]


def _components(size: int, tails: Integers, heads: Integers, kind: Literal["weak", "strong"]) -> Any:
    graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(size, size))
    return connected_components(graph, connection=kind)


def _positions(labels: Integers, count: int) -> list[Integers]:
    ends = np.cumsum(np.bincount(labels, minlength=count))
    return np.split(np.argsort(labels, kind="stable"), ends)[:-1]


def fit_group(played: Tally) -> Group:
    """Newton's method, for models that are all linked."""
    tally = _with_finite_maximum(played)
    battles, scores = tally.battles, tally.wins + tally.ties / 2
    strength = np.zeros(len(tally.models))
    for _ in range(_MAX_STEPS):
        chance = special.expit(strength[tally.first] - strength[tally.second])
        surplus = scores - battles * chance
        step = _solve(tally, battles * chance * (1 - chance), tally.by_model(surplus, -surplus))
        widest = np.abs(step[tally.first] - step[tally.second]).max()
        # Shortened like this, a long step cannot overshoot, as a full one can where results are lopsided.
        strength += step * (math.log1p(widest) / widest if widest > 0.1 else 1)
        if widest < _LAST_STEP:
            return Group(played, POINTS * (strength - strength.mean()), covariance(played, tally, strength))
    raise ArithmeticError(f"The rating fit did not converge in {_MAX_STEPS} steps.")


def _with_finite_maximum(tally: Tally) -> Tally:
    """Give one tie to each set of models that never lost to, or never beat, the others that it met.

    Without it the likelihood would push them apart for ever. Where there is no such set, nothing is added.
    """
    scored, conceded = tally.wins + tally.ties > 0, tally.losses + tally.ties > 0
    if (scored & conceded).all():
        return tally
    tails = np.concatenate([tally.first[scored], tally.second[conceded]])
    heads = np.concatenate([tally.second[scored], tally.first[conceded]])
    count, labels = _components(len(tally.models), tails, heads, "strong")
    one, other = labels[tally.first], labels[tally.second]
    across = tally.battles * (one != other)
    totals = np.bincount(one, across, count) + np.bincount(other, across, count)
    return replace(tally, ties=tally.ties + across / np.minimum(totals[one], totals[other]).clip(1))


def _solve(tally: Tally, information: Floats, gradient: Floats) -> Floats:
    """Newton's step. The first model is held still, since adding a constant to all changes nothing."""
    matrix = laplacian(tally, information)[1:, 1:]
    if sparse.issparse(matrix):
        step, _ = cg(matrix, gradient[1:], rtol=1e-8, M=sparse.diags_array(1 / matrix.diagonal()))
    else:
        step = np.linalg.solve(matrix, gradient[1:])
    return np.concatenate([[0], step])
