"""The share of thumbs up and its standard error, kept up to date one vote at a time."""

import math
from dataclasses import astuple, dataclass
from typing import Self


@dataclass(frozen=True)
class Sums:
    """Over voters, of their votes n and their thumbs up k."""

    n: int = 0
    k: int = 0
    nn: int = 0
    nk: int = 0
    kk: int = 0

    @classmethod
    def of_voter(cls, n: int, k: int) -> Self:
        return cls(n, k, n * n, n * k, k * k)

    def replace(self, before: Self, after: Self) -> Self:
        """With one voter's sums changed."""
        rows = zip(astuple(self), astuple(before), astuple(after), strict=True)
        return type(self)(*(total - old + new for total, old, new in rows))

    @property
    def ratio(self) -> float:
        return self.k / self.n

    @property
    def standard_error(self) -> float:
        """Clustered by voter, and never below that of independent votes, which few voters would hide."""
        n, k = self.n, self.k
        if k in (0, n):
            # Both formulas give 0 here. This is the reach of Wilson's interval of one standard error,
            # for as many votes as the voters are worth.
            return 1 / (1 + n * n / self.nn)
        clustered = n * n * self.kk - 2 * n * k * self.nk + k * k * self.nn
        independent = n * k * (n - k)
        return math.sqrt(max(clustered, independent)) / n**2
