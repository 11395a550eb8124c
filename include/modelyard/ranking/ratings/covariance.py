"""How uncertain fitted strengths are, in log odds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import cg

from modelyard.ranking.ratings.clusters import MAX_DEGREES, degrees_of_freedom, excesses
from modelyard.ranking.ratings.tally import Floats, Integers, Tally

DENSE_MODELS = 3000
"""The largest group whose covariance is worked out in full. The cost is cubic."""

_FEW_BATTLES = 20
_DRAWS = 100


@dataclass(frozen=True)
class Covariance:
    independent: Any
    """As if all votes were independent. A square array, which is sparse beyond `DENSE_MODELS`."""
    excess: Any
    """What shared conversations and users add. An estimate below zero is taken as zero."""
    degrees: Floats
    """Of freedom, of each model's variance. They are few where its clusters are few."""
    draws: tuple[Floats, Floats] | None = None
    """Simulated errors, with and without those of opponents, which a sparse `independent` leaves out."""

    def margins(self, weights: Floats) -> Floats:
        """Half the 95% interval of each model's distance from a weighted mean of the group."""
        variances = np.zeros(len(weights))
        for matrix in (self.independent, self.excess):
            shared = matrix @ weights
            variances += (matrix.diagonal() - 2 * shared + weights @ shared).clip(0)
        if self.draws:
            whole, own = (((errors - weights @ errors) ** 2).mean(axis=1) for errors in self.draws)
            variances += (whole - own).clip(0)
        degrees = np.minimum(self.degrees, 1 / (weights @ (1 / self.degrees)))
        return np.asarray(special.stdtrit(degrees, 0.975) * np.sqrt(variances), np.float64)

    def of_leads(self, members: Integers, leads: Floats) -> Floats:
        """The variance of each lead, widened until the normal distribution gives it the tail of Student's t."""
        variances = np.zeros_like(leads)
        for matrix in (self.independent, self.excess):
            block = matrix[np.ix_(members, members)]
            variances += _of_differences(block.toarray() if sparse.issparse(block) else block).clip(0)
        if self.draws:
            whole, own = (
                _of_differences(errors[members] @ errors[members].T / _DRAWS) for errors in self.draws
            )
            variances += (whole - own).clip(0)
        degrees = np.minimum.outer(self.degrees[members], self.degrees[members])
        unsure = (degrees < MAX_DEGREES) & (leads**2 > 1e-6 * variances)
        t = np.abs(leads[unsure]) / np.sqrt(variances[unsure])
        z = np.minimum(-special.ndtri(special.stdtr(degrees[unsure], -t)), t)
        variances[unsure] *= (t / z) ** 2
        return variances


def _of_differences(block: Floats) -> Floats:
    return np.asarray(block.diagonal()[:, None] + block.diagonal() - 2 * block, np.float64)


def covariance(played: Tally, fitted: Tally, strength: Floats) -> Covariance:
    """The sandwich estimate. `fitted` is `played` with any ties that were added to keep strengths finite."""
    chance = special.expit(strength[fitted.first] - strength[fitted.second])
    information = fitted.battles * chance * (1 - chance)
    seen = fitted.wins * (1 - chance) ** 2 + fitted.losses * chance**2 + fitted.ties * (0.5 - chance) ** 2
    # A few battles say little about their own scatter (one tie shows none), so the model's is mixed in.
    battles = fitted.battles_by_model
    prior_share = _FEW_BATTLES / (_FEW_BATTLES + np.minimum(battles[fitted.first], battles[fitted.second]))
    scatter = seen + prior_share * (information - seen)
    bread, size = laplacian(fitted, information), len(strength)
    is_sparse = sparse.issparse(bread)
    if is_sparse:
        inverse = sparse.diags_array(1 / bread.diagonal(), format="csr")
        excess, draws = sparse.csr_array((size, size)), _simulated_errors(fitted, bread, scatter)
    else:
        inverse, excess, draws = np.zeros_like(bread), np.zeros_like(bread), None
        inverse[1:, 1:] = np.linalg.inv(bread[1:, 1:])

    parts = list(excesses(played, chance)) if len(played.clustered.pair) else []
    for sign, part in parts:
        scores, counted = part.scores, laplacian(played, part.counted)
        if is_sparse:
            meat = sparse.diags_array((scores**2).sum(axis=0) - counted.diagonal())
        else:
            meat = (scores.T @ scores).toarray() - counted
        excess = excess + sign * (inverse @ meat @ inverse + sparse.diags_array(part.pooled))
    independent = inverse @ laplacian(fitted, scatter) @ inverse
    return Covariance(independent, excess, degrees_of_freedom(bread.diagonal(), parts), draws)


def _simulated_errors(tally: Tally, bread: Any, scatter: Floats) -> tuple[Floats, Floats]:
    """A column for each draw. Along a chain of generations, opponents' errors are most of the whole."""
    random, inverse = np.random.default_rng(0), sparse.diags_array(1 / bread.diagonal())
    noises = (random.normal(0, np.sqrt(scatter)) for _ in range(_DRAWS))
    gradients = np.array([tally.by_model(noise, -noise) for noise in noises])
    whole = np.array([cg(bread, gradient, rtol=1e-7, M=inverse)[0] for gradient in gradients])
    return whole.T, inverse @ gradients.T


def laplacian(tally: Tally, weights: Floats) -> Any:
    size, degrees = len(tally.models), tally.by_model(weights, weights)
    if size > DENSE_MODELS:
        upper = sparse.csr_array((weights, (tally.first, tally.second)), shape=(size, size))
        return sparse.diags_array(degrees, format="csr") - upper - upper.T
    matrix = np.diag(degrees)
    matrix[tally.first, tally.second] = matrix[tally.second, tally.first] = -weights
    return matrix
