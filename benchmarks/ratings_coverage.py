"""How often the 95% intervals hold the true rating: python -m benchmarks.ratings_coverage [--runs 500]"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from modelyard.ranking.ratings.fit import POINTS
from modelyard.ranking.ratings.scale import CENTRE, rate, rate_again
from modelyard.ranking.ratings.tally import Clustered, Tally, tally


@dataclass(frozen=True)
class Clusters:
    """Conversations or users, each of which shifts each model's strength at random."""

    count: int
    shift: float = 150
    """Its standard deviation, in points."""
    skew: float = 0
    """The nth busiest has 1 / n ** skew of the votes of the busiest."""
    per_pair: bool = False
    """Shift the result of each pair instead, as when a judge sees the same two replies again."""


@dataclass(frozen=True)
class Scene:
    models: int
    battles_each: int
    spread: float = 50
    ties: float = 0
    """Their share between equals."""
    traffic: float = 1
    """How many times busier the busiest model is than the quietest."""
    reach: int | None = None
    """Models meet only those this close to them in the order of submission."""
    conversations: Clusters | None = None
    users: Clusters | None = None


SCENES = {
    "10 models, 1,000 battles each": Scene(10, 1000),
    "50 models, 5,000 each": Scene(50, 5000, spread=30),
    "20 models, 50 each": Scene(20, 50),
    "2 models, 200 each": Scene(2, 200),
    "20 models, 1,000 each, 40% ties": Scene(20, 1000, ties=0.4),
    "20 models, 1,000 each, spread 200": Scene(20, 1000, spread=200),
    "20 models, 1,000 on average, traffic 100 to 1": Scene(20, 1000, traffic=100),
    "40 models, 1,000 each, meeting only 3 on either side": Scene(40, 1000, reach=3),
}
TEN = Scene(10, 1000)
CLUSTERED = {
    "80 conversations": replace(TEN, conversations=Clusters(80)),
    "80 conversations, 2 models": Scene(2, 2000, conversations=Clusters(80)),
    "80 conversations, each pair's result repeats": replace(
        TEN, conversations=Clusters(80, 600, per_pair=True)
    ),
    "80 conversations that make no difference": replace(TEN, conversations=Clusters(80, shift=0)),
    "1,500 conversations": replace(TEN, conversations=Clusters(1500)),
    "5 users": replace(TEN, users=Clusters(5)),
    "5 users, 2 models": Scene(2, 2000, users=Clusters(5)),
    "500 users, the busiest with 15% of the votes": replace(TEN, users=Clusters(500, skew=1)),
    "200 users, the busiest with 60%": replace(TEN, users=Clusters(200, skew=2)),
    "80 conversations and 30 users": replace(TEN, conversations=Clusters(80), users=Clusters(30, skew=1)),
    "10 conversations and 6 users": replace(TEN, conversations=Clusters(10), users=Clusters(6)),
}


def simulate(scene, random):
    """True ratings, and battles that follow them."""
    truth = random.normal(0, scene.spread, scene.models)
    first, second = np.triu_indices(scene.models, 1)
    busy = np.geomspace(1, scene.traffic, scene.models)
    odds = busy[first] * busy[second] * (second - first <= (scene.reach or scene.models))
    battles = random.multinomial(scene.models * scene.battles_each // 2, odds / odds.sum())
    first, second, battles = first[battles > 0], second[battles > 0], battles[battles > 0]
    chance = 1 / (1 + 10 ** ((truth[second] - truth[first]) / 400))
    names = tuple(f"{index:03}" for index in range(scene.models))
    if scene.conversations or scene.users:
        votes = (np.repeat(each, battles) for each in (first, second, chance))
        return truth, tally(names, *clustered_votes(scene, random, *votes))
    tie = scene.ties * 4 * chance * (1 - chance)
    outcomes = random.multinomial(battles, np.column_stack([chance - tie / 2, 1 - chance - tie / 2, tie]))
    return truth, Tally(names, first, second, *outcomes.T.astype(float))


def clustered_votes(scene, random, first, second, chance):
    """Shifts are added on the probit scale, so that over all clusters a vote still has its `chance`."""
    labels, noise, variance = np.zeros((len(chance), 2), np.int64), random.normal(size=len(chance)), 1
    for column, clusters in enumerate([scene.conversations, scene.users]):
        if clusters:
            busy = 1 / np.arange(1, clusters.count + 1) ** clusters.skew
            cluster = random.choice(clusters.count, len(chance), p=busy / busy.sum())
            deviation = clusters.shift / POINTS / 1.6  # A logit is about 1.6 probits.
            shifts = random.normal(0, deviation, (clusters.count, scene.models, scene.models))
            own, other = (second, first) if clusters.per_pair else (0, 0)
            noise += shifts[cluster, first, own] - shifts[cluster, second, other]
            variance += 2 * deviation**2
            labels[:, column] = cluster + 1
    return first, second, noise / np.sqrt(variance) > special.ndtri(chance), None, labels


def coverage(scene, runs):
    """For a file, whose mean is 1000; for stored ratings, whose mean by battles is; and without the labels."""
    random, held = np.random.default_rng(0), np.zeros(3)
    for _ in range(runs):
        truth, played = simulate(scene, random)
        unlabelled = replace(played, clustered=Clustered.none())
        fits = [
            (rate(played), None),
            (rate_again(played, {}), played.battles_by_model),
            (rate(unlabelled), None),
        ]
        for kind, (ratings, weights) in enumerate(fits):
            true = truth - np.average(truth, weights=weights) + CENTRE
            held[kind] += sum(
                row.celo_low <= true[int(row.submission_id)] <= row.celo_high for row in ratings.rows
            )
    return held / (runs * scene.models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print("| Battles | `rate` | Stored | Taken as independent |\n|---|---|---|---|")
    missed = []
    for name, scene in (SCENES | CLUSTERED).items():
        shares = coverage(scene, runs)
        print("| {} | {:.1%} | {:.1%} | {:.1%} |".format(name, *shares), flush=True)
        # Where one cluster holds most votes, its variance is barely known and the interval errs on the wide side.
        most = 0.98 if name in CLUSTERED else 0.97
        missed += [] if all(0.93 <= share <= most for share in shares[:2]) else [name]
    if missed:
        raise SystemExit(
            f"The intervals should hold the truth about 95% of the time. They do not for {missed}."
        )


if __name__ == "__main__":
    main()
