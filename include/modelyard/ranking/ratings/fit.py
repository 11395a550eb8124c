"""The Bradley-Terry fit: the chance that a beats b is the logistic of their difference in strength."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from modelyard.ranking.ratings.tally import Floats, Integers, Tally

POINTS = 400 / math.log(10)
"""Elo points in one unit of log odds."""
DENSE_MODELS = 3000
"""The largest group whose covariance is worked out in full. The cost is cubic."""

_MAX_STEPS = 200
_LAST_STEP = 1e-4  # Newton's method leaves about the square of its last step.
_FEW_BATTLES = 20


@dataclass(frozen=True)
class Group:
    """Models that a chain of battles links. Only differences between their `points` mean anything."""

    tally: Tally
    points: Floats
    covariance: Any
    """A square array, which is sparse beyond `DENSE_MODELS`."""

    def errors_against(self, weights: Floats) -> Floats:
        """The standard error of each model's distance from a weighted mean of the group."""
        shared = self.covariance @ weights
        variances = self.covariance.diagonal() - 2 * shared + weights @ shared
        return np.asarray(np.sqrt(variances.clip(0)), np.float64)

    def leads(self, members: Integers) -> tuple[Floats, Floats]:
        """By how much each of `members` (a row) leads each other (a column), and the variance of that."""
        points, block = self.points[members], self.covariance[np.ix_(members, members)]
        block = block.toarray() if sparse.issparse(block) else block
        own = block.diagonal()
        return points[:, None] - points, own[:, None] + own - 2 * block


def fit(tally: Tally) -> list[Group]:
    """Fit each group by itself. The one with the most battles comes first."""
    count, labels = _components(len(tally.models), tally.first, tally.second, "weak")
    parts = map(tally.among, _positions(labels, count), _positions(labels[tally.first], count))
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
            return Group(
                played, POINTS * (strength - strength.mean()), POINTS**2 * _covariance(tally, strength)
            )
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
    matrix = _laplacian(tally, information)[1:, 1:]
    if sparse.issparse(matrix):
        step, _ = cg(matrix, gradient[1:], rtol=1e-8, M=sparse.diags_array(1 / matrix.diagonal()))
    else:
        step = np.linalg.solve(matrix, gradient[1:])
    return np.concatenate([[0], step])


def _covariance(tally: Tally, strength: Floats) -> Any:
    """The sandwich estimate, which knows that a tie varies less than a toss of a coin."""
    chance = special.expit(strength[tally.first] - strength[tally.second])
    information = tally.battles * chance * (1 - chance)
    seen = tally.wins * (1 - chance) ** 2 + tally.losses * chance**2 + tally.ties * (0.5 - chance) ** 2
    # A few battles say little about their own scatter (one tie shows none), so the model's is mixed in.
    played = tally.battles_by_model
    prior_share = _FEW_BATTLES / (_FEW_BATTLES + np.minimum(played[tally.first], played[tally.second]))
    bread, meat = _laplacian(tally, information), _laplacian(tally, seen + prior_share * (information - seen))
    if sparse.issparse(bread):
        return sparse.diags_array(meat.diagonal() / bread.diagonal() ** 2, format="csr")
    inverse = np.zeros_like(bread)
    inverse[1:, 1:] = np.linalg.inv(bread[1:, 1:])
    return inverse @ meat @ inverse


def _laplacian(tally: Tally, weights: Floats) -> Any:
    size, degrees = len(tally.models), tally.by_model(weights, weights)
    if size > DENSE_MODELS:
        upper = sparse.csr_array((weights, (tally.first, tally.second)), shape=(size, size))
        return sparse.diags_array(degrees, format="csr") - upper - upper.T
    matrix = np.diag(degrees)
    matrix[tally.first, tally.second] = matrix[tally.second, tally.first] = -weights
    return matrix
