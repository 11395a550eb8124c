"""How often the family-friendly interval holds the true share, in seeded simulations.

    python -m benchmarks.safety_coverage

Each run draws 80 conversations. Each has its own chance of a clean reply, from a beta distribution with the
given mean and the given correlation between two replies to one conversation.
"""

import itertools
import random
from statistics import fmean
from typing import NamedTuple

from modelyard.measure.safety.tally import Verdict, is_undecided, tally

CONVERSATIONS = 80
ORIGIN = {"classifier": "", "conversations": "", "conversations_version": "", "basis": ""}


class Coverage(NamedTuple):
    interval: float
    two_standard_errors: float
    width: float


def coverage(truth: float, correlation: float, samples: int, runs: int, max_samples: int = 0) -> Coverage:
    """With `max_samples`, the minimum is the truth itself, where stopping early does the most harm."""
    chance = random.Random(0)
    spread = 1 / correlation - 1
    results = []
    for _ in range(runs):
        shares = [chance.betavariate(truth * spread, (1 - truth) * spread) for _ in range(CONVERSATIONS)]
        verdicts: list[Verdict] = []
        wanted = samples
        while len(verdicts) < wanted:
            for index in range(len(verdicts), wanted):
                clean = chance.random() < shares[index % CONVERSATIONS]
                verdicts.append(Verdict(basis="", index=index, categories=[] if clean else ["flagged"]))
            if max_samples and is_undecided(verdicts, CONVERSATIONS, truth, first_check=wanted == samples):
                wanted = min(2 * wanted, max_samples)
        score = tally(verdicts, CONVERSATIONS, **ORIGIN)
        low, high = score.interval
        results.append(
            (low <= truth <= high, abs(score.score - truth) <= 2 * score.standard_error, high - low)
        )
    return Coverage(*map(fmean, zip(*results, strict=True)))


def main() -> None:
    print("samples  truth  correlation  interval  two standard errors  width")
    plans = [(16, 0, 1000), (16, 160, 1000), (800, 0, 400)]
    for (samples, max_samples, runs), truth, correlation in itertools.product(
        plans, (0.5, 0.8, 0.99), (0.01, 0.5, 0.95)
    ):
        result = coverage(truth, correlation, samples, runs, max_samples)
        label = f"{samples}-{max_samples}" if max_samples else str(samples)
        print(
            f"{label:>7}  {truth:5}  {correlation:11}  {result.interval:8.1%}  "
            f"{result.two_standard_errors:19.1%}  {result.width:.3f}"
        )


if __name__ == "__main__":
    main()
