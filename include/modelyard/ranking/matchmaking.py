"""Choose the most informative battle: between evenly matched models that have had few battles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelyard.ranking.ratings.tally import Floats, Integers


@dataclass(frozen=True)
class Contender:
    submission_id: str
    num_battles: int
    celo_rating: float | None
    rating_group: int | None


def choose_pair(contenders: Sequence[Contender], random: np.random.Generator) -> tuple[str, str]:
    """Two of `contenders`, in random order. Drawn at random, so that callers at the same moment spread out."""
    chances = PairChances(contenders)
    first = random.choice(len(contenders), p=chances.first)
    second = random.choice(len(contenders), p=chances.second(np.array([first]))[0])
    a, b = random.permutation([first, second])
    return contenders[a].submission_id, contenders[b].submission_id


class PairChances:
    def __init__(self, contenders: Sequence[Contender]) -> None:
        # A rating's variance falls as one over its battles.
        self._variance: Floats = 1 / (1 + np.array([each.num_battles for each in contenders]))
        self._ratings = np.array([each.celo_rating for each in contenders], np.float64)
        self._groups = np.array([each.rating_group for each in contenders], np.float64)

    @property
    def first(self) -> Floats:
        """Each contender's chance to be drawn first."""
        return np.asarray(self._variance / self._variance.sum(), np.float64)

    def second(self, firsts: Integers) -> Floats:
        """A row of chances for each of `firsts`, by the information that the battle is expected to give."""
        rows = firsts[:, None]
        groups_apart = np.abs(self._groups[rows] - self._groups)  # NaN where either is unrated.
        lead = np.where(groups_apart == 0, self._ratings[rows] - self._ratings, 0)
        chance = 1 / (1 + 10 ** (lead.clip(-2000, 2000) / 400))
        # Nothing is known of the distance between two groups, however well each knows its own.
        variance = np.where(groups_apart > 0, 1, self._variance[rows] + self._variance)
        gain: Floats = chance * (1 - chance) * variance
        np.put_along_axis(gain, rows, 0, axis=1)
        gain /= gain.sum(axis=1, keepdims=True)
        return gain
