"""Which level comes next. A pure function of the levels so far, which is what lets a sweep resume.

The adaptive sweep climbs with short levels until latency passes the target, narrows the range until two close
concurrencies enclose it, and spends the rest of its time on those two, as only they enter the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from modelyard.measure.profiling.curve import Crossing, Point, crossing, points
from modelyard.measure.profiling.levels import pool
from modelyard.measure.profiling.results import Level, Row
from modelyard.measure.profiling.settings import Sweep

PROBE_SAMPLES = 6
GROWTH = 4
# The enclosing concurrencies are placed this far either side of the estimate, and kept up to three times
# as far. Closer, noise decides their order; further, the curve's bend shows in the straight line.
BRACKET = 0.05
# The interval that is narrow enough, as a share of the throughput either side of it.
PRECISION = 0.01
# A narrow interval from fewer waves of requests than this may be luck.
STEADY_WAVES = 8
# The time budget for precision: this many single requests, or this many times the target if that is longer.
BUDGET_IN_REQUESTS = 146
BUDGET_IN_TARGETS = 20
# A server that meets the target only at a low concurrency gives few samples a second, and an error of 1%
# in its latency is 2 to 4% in its throughput. It gets longer.
LOW_CONCURRENCY = 3.5
BUDGET_AT_LOW_CONCURRENCY = 190
# Waves of requests that a level sends and does not count: one to fill the server and, if it is the last,
# one as the server empties.
UNCOUNTED_WAVES = 2


@dataclass(frozen=True)
class Step:
    batch_size: int
    samples: int


def next_step(levels: Sequence[Level], sweep: Sweep) -> Step | None:
    """The level to measure next, or None when the sweep is over."""
    rows, spent = pool(levels), sum(level.seconds for level in levels)
    if spent >= sweep.max_seconds:
        return None
    if sweep.batches:
        counted = {row.batch_size: _counted(row) for row in rows}
        missing = (Step(size, sweep.fixed_samples - counted.get(size, 0)) for size in sweep.batches)
        return next((step for step in missing if step.samples > 0), None)
    return _Search(sweep, rows, points(rows), spent).step()


def ran_out_of_time(levels: Sequence[Level], sweep: Sweep) -> bool:
    """Whether the sweep is over, and would have gone on with more time."""
    if not any(level.seconds for level in levels):
        return False
    unlimited = sweep.model_copy(update={"max_seconds": 1e9})
    return next_step(levels, sweep) is None and next_step(levels, unlimited) is not None


def _counted(row: Row) -> int:
    return row.samples + row.errors


@dataclass(frozen=True)
class _Search:
    sweep: Sweep
    rows: list[Row]
    curve: list[Point]
    spent: float

    def step(self) -> Step | None:
        if not self.curve:
            return None if self.rows else self._capped(1, PROBE_SAMPLES)
        if found := crossing(self.curve, self.sweep.latency_target):
            return self._narrow(found) or self._refine(found)
        if self.curve[0].latency > self.sweep.latency_target:
            return self._confirm_too_slow()
        return self._climb()

    def _climb(self) -> Step | None:
        top, target = self.curve[-1], self.sweep.latency_target
        # Latency grows no faster than concurrency on a healthy server, so this much is safe.
        safe = top.batch_size * target / top.latency
        guess = GROWTH * top.batch_size if len(self.curve) > 1 else min(GROWTH, 2 * safe - 1)
        if len(self.curve) > 1 and (rise := top.latency - self.curve[-2].latency) > 0:
            run = top.batch_size - self.curve[-2].batch_size
            guess = min(guess, max(safe, top.batch_size + (target - top.latency) * run / rise))
        size = min(math.ceil(guess * (1 + BRACKET)), GROWTH * top.batch_size, self.sweep.max_batch_size)
        failing = [row.batch_size for row in self.rows if row.overloaded and row.batch_size > top.batch_size]
        if failing:
            if min(failing) <= top.batch_size * (1 + 3 * BRACKET):
                return None
            size = min(size, (top.batch_size + min(failing)) // 2)
        if size <= top.batch_size:
            return None
        return self._probe(size, min(top.latency * size / top.batch_size, 2 * target))

    def _confirm_too_slow(self) -> Step | None:
        """Make sure that a single request misses the target, then show what a second one does."""
        single = self.curve[0]
        # More than the 95% margin, because this is asked again after every level.
        if single.latency - 1.5 * (single.margin or 0) <= self.sweep.latency_target:
            return self._more(single, self._budget_left(1), at_most=single.samples)
        return self._probe(2, 2 * single.latency) if self.sweep.max_batch_size > 1 else None

    def _narrow(self, found: Crossing) -> Step | None:
        estimate, sizes = found.batch_size, []
        if found.below.batch_size < math.floor(estimate * (1 - 3 * BRACKET)):
            sizes.append(math.floor(estimate * (1 - BRACKET)))
        if found.above.batch_size > math.ceil(estimate * (1 + 3 * BRACKET)):
            sizes.append(math.ceil(estimate * (1 + BRACKET)))
        steps = (self._probe(size, found.target) for size in sorted(sizes, key=lambda s: abs(s - estimate)))
        return next(filter(None, steps), None)

    def _refine(self, found: Crossing) -> Step | None:
        margin = found.margin
        waves = sum(point.samples / point.batch_size for point in (found.below, found.above))
        if margin is not None and margin <= PRECISION * found.throughput and waves >= STEADY_WAVES:
            return None
        # The variance is least when each side has time in proportion to its weight.
        sides = [(found.below, 1 - found.weight), (found.above, found.weight)]
        sides.sort(key=lambda side: side[1] / side[0].seconds, reverse=True)
        left = self._budget_left(found.batch_size)
        # Half of what is left, since the weights move as the estimate does; all of it near the end.
        seconds = left / 2 if left > 12 * found.target else left
        for point, weight in sides:
            enough: float = STEADY_WAVES * point.batch_size
            if margin is not None:
                total = (found.below.samples + found.above.samples) * (margin / found.throughput) ** 2
                enough = max(weight * total / PRECISION**2 - point.samples, 4 * point.batch_size)
            if step := self._more(point, seconds, at_most=enough):
                return step
        return None

    def _budget_left(self, concurrency: float) -> float:
        requests = BUDGET_AT_LOW_CONCURRENCY if concurrency < LOW_CONCURRENCY else BUDGET_IN_REQUESTS
        # Erring on the short side, as a mean of few samples may be too high.
        single = self.curve[0].latency / (1 + 0.3 / math.sqrt(self.curve[0].samples))
        budget = max(requests * single, BUDGET_IN_TARGETS * self.sweep.latency_target)
        return min(budget, self.sweep.max_seconds) - self.spent

    def _probe(self, size: int, expected_latency: float) -> Step | None:
        """A short first level at a concurrency, if it is new and there is time for it."""
        if any(row.batch_size == size for row in self.rows):
            return None
        waves = math.floor((self.sweep.max_seconds - self.spent) / expected_latency) - UNCOUNTED_WAVES
        return self._capped(size, size * min(waves, math.ceil(PROBE_SAMPLES / size)))

    def _more(self, point: Point, seconds: float, at_most: float = math.inf) -> Step | None:
        """As many whole waves at a known concurrency as fit in `seconds`."""
        size = point.batch_size
        waves = min(seconds / point.latency - UNCOUNTED_WAVES, at_most / size + 1)
        return self._capped(size, size * math.floor(waves))

    def _capped(self, size: int, samples: int) -> Step | None:
        if self.sweep.samples is not None:
            counted = sum(_counted(row) for row in self.rows if row.batch_size == size)
            samples = min(samples, self.sweep.samples - counted)
        return Step(size, samples) if samples > 0 else None
