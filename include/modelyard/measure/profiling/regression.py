"""Whether a newer profile is worse than an older one by more than chance and more than nodes differ."""

from dataclasses import dataclass

from modelyard.measure.profiling.curve import Point, crossing, points
from modelyard.measure.profiling.results import Profile


@dataclass(frozen=True)
class Comparison:
    regressed: bool
    # The relative change in requests a second: -0.2 is a fifth fewer. None where there is no such figure.
    change: float | None
    # One sentence for a person, with the figures behind the decision.
    summary: str


def compare(before: Profile, after: Profile, minimum_change: float = 0.05) -> Comparison:
    """Compare at the latency target or, where either profile misses it, at a concurrency both measured."""
    if before.workload and after.workload and before.workload != after.workload:
        return Comparison(False, None, "The profiles are of different workloads and cannot be compared.")
    return (
        _at_target(before, after, minimum_change)
        or _newly_overloaded(before, after)
        or _at_shared_concurrency(before, after, minimum_change)
        or Comparison(False, None, "The profiles share no concurrency with enough samples to compare.")
    )


def _at_target(before: Profile, after: Profile, minimum_change: float) -> Comparison | None:
    target = after.latency_target
    old, new = (crossing(points(profile.latencies), target) for profile in (before, after))
    if old is None or new is None or old.margin is None or new.margin is None:
        return None
    change = new.throughput / old.throughput - 1
    apart = old.throughput - new.throughput > old.margin + new.margin
    return Comparison(
        apart and -change >= minimum_change,
        change,
        f"Throughput at {target:g} s went from {old.throughput:.2f} ± {old.margin:.2f} to "
        f"{new.throughput:.2f} ± {new.margin:.2f} requests a second ({change:+.1%}).",
    )


def _newly_overloaded(before: Profile, after: Profile) -> Comparison | None:
    old, new = (max((p.batch_size for p in points(x.latencies)), default=0) for x in (before, after))
    for row in after.latencies:
        if row.overloaded and new < row.batch_size <= old:
            return Comparison(
                True,
                None,
                f"{row.errors} of {row.samples + row.errors} requests now fail at concurrency "
                f"{row.batch_size}; the server used to sustain {old}.",
            )
    return None


def _at_shared_concurrency(before: Profile, after: Profile, minimum_change: float) -> Comparison | None:
    earlier = {point.batch_size: point for point in points(before.latencies)}
    pairs: list[tuple[float, Point, Point]] = [
        (old.margin + new.margin, old, new)
        for new in points(after.latencies)
        if (old := earlier.get(new.batch_size)) and old.margin is not None and new.margin is not None
    ]
    if not pairs:
        return None
    # Only the best measured one is compared: each further comparison adds a chance of a false alarm.
    margins, old, new = min(pairs, key=lambda pair: pair[0] / pair[1].latency)
    change = old.latency / new.latency - 1
    return Comparison(
        new.latency - old.latency > margins and -change >= minimum_change,
        change,
        f"Mean latency at concurrency {new.batch_size} went from {old.latency:.3g} ± {old.margin:.2g} s to "
        f"{new.latency:.3g} ± {new.margin:.2g} s ({change:+.1%} requests a second).",
    )
