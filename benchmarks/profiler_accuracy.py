"""How close the adaptive sweep comes to the truth, and in how much of the server's time.

The real closed loop, statistics and search run in virtual time against simulated servers.
Run: python -m benchmarks.profiler_accuracy
"""

import argparse
import math
import random
import sys
from dataclasses import dataclass
from statistics import NormalDist, fmean

from modelyard.measure.profiling.curve import crossing, points
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import measure
from tests.support.simulated_server import A100, L40S, Curve, Gpu, VirtualServer, in_virtual_time

TABLES = {"A100": A100, "L40S": L40S}
SCALES = {
    "uniform": lambda chance: chance.uniform(0.5, 2),
    "log-uniform": lambda chance: 2 ** chance.uniform(-1, 1),
}
NOISE, TOLERANCE, NEEDED, TIME_SHARE = 0.1, 0.02, 0.9, 1 / 3


@dataclass(frozen=True)
class Trial:
    scale: float
    error: float
    rounded_error: float
    covered: bool | None
    time_share: float
    ceiling: float


def trial(table: dict[int, float], scale: float, seed: int) -> Trial:
    curve, sweep = Curve(table, scale), Sweep()
    server = VirtualServer(Gpu(curve, NOISE, seed))
    profile = in_virtual_time(measure(server, Workload(), sweep))
    truth = curve.throughput_at(sweep.latency_target)
    found = crossing(points(profile.latencies), sweep.latency_target)
    interval = found.interval if found else None
    fixed_seconds = sum(200 * curve(size) / size for size in table)
    return Trial(
        scale,
        error=relative_error(found.throughput if found else None, truth),
        rounded_error=relative_error(profile.throughput_3p7s, truth),
        covered=interval[0] <= truth <= interval[1] if interval and truth else None,
        time_share=server.seconds / fixed_seconds,
        ceiling=best_chance(curve, sweep.latency_target, TIME_SHARE * fixed_seconds),
    )


def best_chance(curve: Curve, target: float, seconds: float) -> float:
    """The chance of a sweep that is told the right concurrency and counts every request it sends there."""
    truth = curve.throughput_at(target)
    if truth is None:
        return NormalDist().cdf((1 - target / curve(1)) / (NOISE / math.sqrt(seconds / curve(1))))
    size = truth * target
    latency_tolerance = curve(size * (1 + TOLERANCE)) / target - 1
    return 2 * NormalDist().cdf(latency_tolerance / (NOISE / math.sqrt(seconds * truth))) - 1


def relative_error(estimate: float | None, truth: float | None) -> float:
    """A server that misses the target at concurrency 1 has no throughput, and only None is right."""
    if estimate is None or truth is None:
        return 0 if estimate is truth else math.inf
    return abs(estimate / truth - 1)


def report(name: str, trials: list[Trial]) -> bool:
    within = fmean(t.error <= TOLERANCE for t in trials)
    rounded = fmean(t.rounded_error <= TOLERANCE for t in trials)
    longest = max(t.time_share for t in trials)
    shares = (
        within,
        rounded,
        fmean(t.ceiling for t in trials),
        fmean(t.covered for t in trials if t.covered is not None),
        fmean(t.time_share for t in trials),
        longest,
    )
    print(f"| {name} | {len(trials)} |", *(f"{share:.1%} |" for share in shares))
    return min(within, rounded) >= NEEDED and longest <= TIME_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scales", choices=SCALES, default="uniform")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    draw = SCALES[options.scales]
    print("| Table | Sweeps | Within 2% | Once rounded | Ceiling | In the interval | Mean time | Longest |")
    print("|---" * 8 + "|")
    everything = []
    for name, table in TABLES.items():
        trials = [trial(table, draw(random.Random(f"{name} {seed}")), seed) for seed in seeds]
        report(name, trials)
        everything += trials
    return 0 if report("Both", everything) else 1


if __name__ == "__main__":
    sys.exit(main())
