"""Put a fit on the Elo scale. Battles give only differences, so the level has to come from elsewhere."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from modelyard.ranking.ratings.fit import Group, fit
from modelyard.ranking.ratings.tally import Floats, Tally

CENTRE = 1000.0


@dataclass(frozen=True)
class Rating:
    submission_id: str
    celo_rating: float
    celo_low: float
    celo_high: float
    num_battles: int
    num_wins: int
    num_ties: int
    win_ratio: float
    rating_group: int
    """From 1. Ratings in different groups cannot be compared."""


@dataclass(frozen=True)
class Ratings:
    rows: list[Rating]
    """Group by group, best first."""
    groups: list[Group]


@dataclass(frozen=True)
class Earlier:
    """Where the last fit put a model, and on how much evidence."""

    celo_rating: float
    num_battles: int
    rating_group: int


def rate(tally: Tally, anchors: Mapping[str, float] | None = None) -> Ratings:
    """A group's `anchors` keep the mean of their given ratings. A group with none has its mean at 1000."""
    groups, rows = fit(tally), list[Rating]()
    for number, group in enumerate(groups, 1):
        models = group.tally.models
        held = {model: anchors[model] for model in models if anchors and model in anchors}
        held = held or dict.fromkeys(models, CENTRE)
        weights = np.array([model in held for model in models]) / len(held)
        rows += _rows(group, number, sum(held.values()) / len(held) - weights @ group.points, weights)
    return Ratings(rows, groups)


def rate_again(tally: Tally, earlier: Mapping[str, Earlier]) -> Ratings:
    """Go on with the scale of the last fit, so that neither strong nor weak newcomers move the others.

    Means are weighted by battles here: a newcomer, about which little is known, then widens nobody's interval.
    """
    groups, rows = fit(tally), list[Rating]()
    for number, group in enumerate(groups, 1):
        battles = group.tally.battles_by_model
        rows += _rows(group, number, _level(group, earlier), battles / battles.sum())
    return Ratings(rows, groups)


def _level(group: Group, earlier: Mapping[str, Earlier]) -> float:
    points = dict(zip(group.tally.models, group.points, strict=True))
    known = {model: earlier[model] for model in points if model in earlier}
    if not known:
        return CENTRE - float(np.average(group.points, weights=group.tally.battles_by_model))
    # Groups that have just met had scales of their own. The one with the most battles keeps its scale.
    evidence = Counter[int]()
    for each in known.values():
        evidence[each.rating_group] += each.num_battles
    [(largest, total)] = evidence.most_common(1)
    kept = ((each, points[model]) for model, each in known.items() if each.rating_group == largest)
    return float(sum((each.celo_rating - now) * each.num_battles for each, now in kept) / total)


def _rows(group: Group, number: int, level: float, reference: Floats) -> Iterator[Rating]:
    tally, ratings, margins = group.tally, group.points + level, group.margins(reference)
    battles, wins = tally.battles_by_model, tally.by_model(tally.wins, tally.losses)
    ties = tally.by_model(tally.ties, tally.ties)
    for index in np.argsort(-ratings.round(6), kind="stable"):
        yield Rating(
            submission_id=tally.models[index],
            celo_rating=float(ratings[index]),
            celo_low=float(ratings[index] - margins[index]),
            celo_high=float(ratings[index] + margins[index]),
            num_battles=int(battles[index]),
            num_wins=int(wins[index]),
            num_ties=int(ties[index]),
            win_ratio=float(wins[index] / battles[index]),
            rating_group=number,
        )
