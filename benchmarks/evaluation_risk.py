"""How often the paired test calls a model worse: an equal one, and one that really is."""

import functools

import numpy as np

from modelyard.measure.evaluation.paired import standing

TRIALS = 20_000


def called_worse(cases, loss, random):
    """Cases differ in how hard they are. The worse model fails a share `loss` of those that it would pass."""
    chances = random.beta(1.5, 0.5, (TRIALS, cases))
    baseline = random.random(chances.shape) < chances
    model = random.random(chances.shape) < chances * (1 - loss)
    counts = zip((baseline & ~model).sum(1).tolist(), (model & ~baseline).sum(1).tolist(), strict=True)
    cached = functools.cache(standing)
    return sum(cached(*each) == "worse" for each in counts) / TRIALS


def main():
    random = np.random.default_rng(0)
    print("cases", "equal", "10% worse", "20% worse", sep="\t")
    for cases in (20, 100, 500):
        print(cases, *(f"{called_worse(cases, loss, random):.1%}" for loss in (0, 0.1, 0.2)), sep="\t")


if __name__ == "__main__":
    main()
