"""Latency against concurrency, and the throughput where it crosses a target."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from modelyard.measure.profiling.results import Row


@dataclass(frozen=True)
class Point:
    batch_size: int
    latency: float
    margin: float | None
    samples: int

    @property
    def seconds(self) -> float:
        """The server's time that the samples took."""
        return self.samples * self.latency / self.batch_size


@dataclass(frozen=True)
class Crossing:
    """Where the straight line between two neighbouring points meets the target."""

    below: Point
    above: Point
    target: float

    @property
    def weight(self) -> float:
        """From 0 at `below` to 1 at `above`."""
        return (self.target - self.below.latency) / (self.above.latency - self.below.latency)

    @property
    def batch_size(self) -> float:
        return self.below.batch_size + self.weight * (self.above.batch_size - self.below.batch_size)

    @property
    def throughput(self) -> float:
        return self.batch_size / self.target

    @property
    def margin(self) -> float | None:
        """Half the width of the throughput's 95% interval: the two points' margins, through the slope."""
        below, above = _margin(self.below, self.above), _margin(self.above, self.below)
        if below is None or above is None:
            return None
        slope = (self.above.latency - self.below.latency) / (self.above.batch_size - self.below.batch_size)
        latency_margin = math.hypot((1 - self.weight) * below, self.weight * above)
        return latency_margin / slope / self.target


def _margin(point: Point, neighbour: Point) -> float | None:
    """A point measured too briefly for a margin of its own is taken to be as noisy as its neighbour."""
    if point.margin is not None or neighbour.margin is None or not point.samples:
        return point.margin
    waves, neighbours_waves = (p.samples / p.batch_size for p in (point, neighbour))
    return neighbour.margin * point.latency / neighbour.latency * math.sqrt(neighbours_waves / waves)


def points(rows: Iterable[Row]) -> list[Point]:
    """The rows that the server sustained, in rising order."""
    return [
        Point(row.batch_size, row.latency_mean, row.latency_margin, row.samples)
        for row in sorted(rows, key=lambda row: row.batch_size)
        if row.latency_mean is not None and not row.overloaded
    ]


def crossing(curve: Sequence[Point], target: float) -> Crossing | None:
    """The first place where latency rises through the target; None outside the measured range."""
    for below, above in itertools.pairwise(curve):
        if below.latency <= target <= above.latency and below.latency < above.latency:
            return Crossing(below, above, target)
    return None


def throughput_at(rows: Iterable[Row], target: float) -> float | None:
    """Requests a second at a mean latency of `target`, to the two places that records keep."""
    found = crossing(points(rows), target)
    return None if found is None else round(found.throughput, 2)
