"""Simulate the retirement rule against a flat number of battles for every model.

    python -m benchmarks.ratings_retirement [--runs 2000] [--spreads 30 10]

Each run draws 50 true ratings. The rule's side uses the product's own pair choice, fit and rule. It looks
each time the models still serving have had about `--look` more battles each, and ends when only the top five
are left and each of them has had its 5,000 battles too. Both sides see the same outcomes for as
long as both ask for them, which takes most of the luck out of the difference between them.
"""

import argparse
import functools
import multiprocessing
import os

import numpy as np

from modelyard.ranking.matchmaking import Contender, PairChances
from modelyard.ranking.ratings.fit import fit_group
from modelyard.ranking.ratings.tally import Tally
from modelyard.ranking.retirement import retire_from
from modelyard.ranking.settings import RetirementRule

MODELS = 50
NAMES = tuple(f"{index:02}" for index in range(MODELS))
FIRST, SECOND = np.triu_indices(MODELS, 1)
RULE = RetirementRule()
SHARED = RULE.battles // (MODELS - 1) + 1


class Arena:
    """The battles of one run, by pair. Model 0 is the true best."""

    def __init__(self, spread, random):
        truth = np.sort(random.normal(0, spread, MODELS))[::-1]
        self.random = random
        self.chances = 1 / (1 + 10 ** ((truth[SECOND] - truth[FIRST]) / 400))
        outcomes = random.random((len(FIRST), SHARED)) < self.chances[:, None]
        self.running_wins = np.pad(outcomes.cumsum(axis=1), ((0, 0), (1, 0)))

    def wins(self, before, more):
        """How many of each pair's next `more` battles its first model wins."""
        pairs, start, end = np.arange(len(FIRST)), before.clip(max=SHARED), (before + more).clip(max=SHARED)
        shared = self.running_wins[pairs, end] - self.running_wins[pairs, start]
        return shared + self.random.binomial(more - (end - start), self.chances)


def fitted(battles, wins):
    met = battles > 0
    losses = battles - wins
    return fit_group(Tally(NAMES, FIRST[met], SECOND[met], wins[met], losses[met], np.zeros(met.sum())))


def flat(arena):
    """Exactly 5,000 battles each: 102 with every opponent, and one more with two of them."""
    battles = SHARED - 1 + np.isin(SECOND - FIRST, (1, MODELS - 1))
    points = fitted(battles, arena.wins(np.zeros_like(battles), battles)).points
    return battles.sum(), np.argsort(-points)[: RULE.keep_top], False


def by_the_rule(arena, look):
    battles, wins = np.zeros_like(FIRST), np.zeros_like(FIRST)
    serving, points, played = np.arange(MODELS), np.zeros(MODELS), np.zeros(MODELS)
    while len(serving) > RULE.keep_top or played[serving].min() < RULE.battles:
        chances = PairChances([Contender(NAMES[each], played[each], points[each], 1) for each in serving])
        odds = np.zeros((MODELS, MODELS))
        odds[np.ix_(serving, serving)] = chances.first[:, None] * chances.second(np.arange(len(serving)))
        odds = (odds + odds.T)[FIRST, SECOND]
        more = np.zeros_like(battles)
        more[odds > 0] = arena.random.multinomial(look * len(serving) // 2, odds[odds > 0])
        wins += arena.wins(battles, more)
        battles += more
        group = fitted(battles, wins)
        points, played = group.points, group.tally.battles_by_model
        gone = {
            each.submission_id for each in retire_from(group, [NAMES[each] for each in serving], (), RULE)
        }
        serving = np.array([each for each in serving if NAMES[each] not in gone])
    return battles.sum(), serving, 0 not in serving and played[0] < RULE.battles


def one_run(spread, look, seed):
    """For the rule and the flat one: battles, whether the best went, whether early, and true top five kept."""
    arena = Arena(spread, np.random.default_rng([seed, round(spread)]))
    results = by_the_rule(arena, look), flat(arena)
    return [(battles, 0 not in kept, early, (kept < RULE.keep_top).sum()) for battles, kept, early in results]


def report(spread, runs):
    means = runs.mean(axis=0)
    print(f"Spread {spread:g}, {len(runs):,} runs")
    for name, (battles, lost, early, kept) in zip(("ours", "flat"), means, strict=True):
        print(
            f"  {name}: {battles:,.0f} battles ({battles / means[1, 0]:.1%}), {kept:.2f} of the true top 5 kept,"
        )
        print(f"        the true best retired in {lost:.2%} of runs ({early:.2%} before its 5,000 battles)")
    excess = 100 * (runs[:, 0, 1] - runs[:, 1, 1])
    error = excess.std(ddof=1) / np.sqrt(len(runs))
    print(f"  ours minus flat: {excess.mean():+.2f} points (standard error {error:.2f})", flush=True)


def meets_its_aim(spread, runs):
    (battles, lost, *_), (flat_battles, flat_lost, *_) = runs.mean(axis=0)
    aims = {30: battles <= flat_battles / 2 and lost <= 0.01, 10: lost <= flat_lost + 0.01}
    return aims.get(spread, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--spreads", type=float, nargs="+", default=[30, 10])
    parser.add_argument("--look", type=int, default=100)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The matrices are tiny, and each core has a process.
    missed = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for spread in arguments.spreads:
            runs = pool.map(functools.partial(one_run, spread, arguments.look), range(arguments.runs))
            report(spread, runs := np.array(runs))
            missed += [] if meets_its_aim(spread, runs) else [spread]
    if missed:
        raise SystemExit(f"The rule misses its aim at a spread of {missed}.")


if __name__ == "__main__":
    main()
