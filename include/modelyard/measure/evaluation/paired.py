"""McNemar's exact test: of the cases on which two models differ, equal models each win half."""

from math import comb
from typing import Literal

RISK = 0.05
"""The most often that an equal model is called worse."""

Standing = Literal["worse", "better", "same", "too_close"]


def chance_of_losing(worse: int, better: int) -> float:
    """That an equal model loses at least this many of the cases that differ."""
    differing = worse + better
    return sum(comb(differing, lost) for lost in range(worse, differing + 1)) / (1 << differing)


def standing(worse: int, better: int) -> Standing:
    if chance_of_losing(worse, better) <= RISK:
        return "worse"
    if chance_of_losing(better, worse) <= RISK:
        return "better"
    return "too_close" if worse or better else "same"
