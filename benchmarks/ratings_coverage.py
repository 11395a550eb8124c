"""How often the 95% intervals hold the true rating: python -m benchmarks.ratings_coverage [--runs 1000]"""

import argparse
from dataclasses import dataclass

import numpy as np

from modelyard.ranking.ratings.scale import CENTRE, rate, rate_again
from modelyard.ranking.ratings.tally import Tally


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


def simulate(scene, random):
    """True ratings, and battles that follow them."""
    truth = random.normal(0, scene.spread, scene.models)
    first, second = np.triu_indices(scene.models, 1)
    busy = np.geomspace(1, scene.traffic, scene.models)
    odds = busy[first] * busy[second] * (second - first <= (scene.reach or scene.models))
    battles = random.multinomial(scene.models * scene.battles_each // 2, odds / odds.sum())
    first, second, battles = first[battles > 0], second[battles > 0], battles[battles > 0]
    chance = 1 / (1 + 10 ** ((truth[second] - truth[first]) / 400))
    tie = scene.ties * 4 * chance * (1 - chance)
    outcomes = random.multinomial(battles, np.column_stack([chance - tie / 2, 1 - chance - tie / 2, tie]))
    names = tuple(f"{index:03}" for index in range(scene.models))
    return truth, Tally(names, first, second, *outcomes.T.astype(float))


def coverage(scene, runs):
    """For a file, whose mean is 1000, and for stored ratings, whose mean by battles is."""
    random, held = np.random.default_rng(0), np.zeros(2)
    for _ in range(runs):
        truth, tally = simulate(scene, random)
        for kind, (ratings, weights) in enumerate(
            [(rate(tally), None), (rate_again(tally, {}), tally.battles_by_model)]
        ):
            true = truth - np.average(truth, weights=weights) + CENTRE
            held[kind] += sum(
                row.celo_low <= true[int(row.submission_id)] <= row.celo_high for row in ratings.rows
            )
    return held / (runs * scene.models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print("| Battles | `rate` | Stored |\n|---|---|---|")
    shares = []
    for name, scene in SCENES.items():
        shares.extend(coverage(scene, runs))
        print("| {} | {:.1%} | {:.1%} |".format(name, *shares[-2:]), flush=True)
    if not all(0.93 <= share <= 0.97 for share in shares):
        raise SystemExit("The intervals should hold the truth 93 to 97% of the time.")


if __name__ == "__main__":
    main()
