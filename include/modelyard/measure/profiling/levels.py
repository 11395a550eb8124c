"""From replies to a level, and from levels to one row for each concurrency."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.special import fdtrc, stdtrit

from modelyard.measure.profiling.load import Counted
from modelyard.measure.profiling.results import Level, Row

SPREAD_POINTS = 200
P99_SAMPLES = 100
BLOCKS = 10
_AVERAGED = (
    "latency_mean",
    "time_to_first_token",
    "time_between_tokens",
    "tokens_per_second",
    "input_tokens",
    "output_tokens",
)


def summarize(counted: Counted, *, best_of: int, seconds: float, client_cpu: float) -> Level:
    """`client_cpu` is the share of one core that the client used while the level ran."""
    good = [reply for reply in counted.replies if not reply.error]
    failures = [reply.error for reply in counted.replies if reply.error]
    level = Level(
        batch_size=counted.batch_size,
        samples=len(good),
        errors=len(failures),
        first_error=failures[0] if failures else None,
        seconds=seconds,
    )
    if not good:
        return level
    latencies = [reply.latency for reply in good]
    mean = fmean(latencies)
    # Little's law. Counting replies in a window instead would be off by up to a whole wave of them.
    throughput = counted.batch_size * len(good) / counted.sender_seconds
    output_tokens = _mean(reply.output_tokens for reply in good)
    measured = {
        "throughput": throughput,
        "latency_mean": mean,
        "latency_margin": margin(latencies, wave=counted.batch_size),
        **_percentiles(latencies, len(good)),
        "time_to_first_token": _mean(reply.first_token for reply in good),
        "time_between_tokens": _mean(reply.token_gap for reply in good),
        "tokens_per_second": None if output_tokens is None else throughput * output_tokens * best_of,
        "input_tokens": _mean(reply.input_tokens for reply in good),
        "output_tokens": output_tokens,
        "cached_tokens": _mean(reply.cached_tokens for reply in good),
        "spread": tuple(round(value, 6) for value in _evenly(latencies, min(len(good), SPREAD_POINTS))),
        "client_limited": client_cpu > 0.8 or counted.lag > max(0.05 * mean, 0.005),
    }
    return level.model_copy(update=measured)


def margin(values: Sequence[float], *, wave: int = 1) -> float | None:
    """Half the width of the mean's 95% interval.

    Requests served together are slow together, and servers drift. Where blocks of consecutive values
    differ by more than chance, each block is one observation and the interval widens to match. A single
    wave may agree with itself perfectly and tells nothing of the next, so it has no margin.
    """
    if len(values) < 2 * wave:
        return None
    observations = np.asarray(values)
    size = wave * max(1, len(values) // (BLOCKS * wave))
    count = len(values) // size
    if size > 1:
        blocks = observations[: count * size].reshape(count, size)
        between, within = size * blocks.mean(axis=1).var(ddof=1), blocks.var(axis=1, ddof=1).mean()
        if within == 0 or fdtrc(count - 1, count * (size - 1), between / within) < 0.01:
            observations = blocks.mean(axis=1)
    n = len(observations)
    return float(stdtrit(n - 1, 0.975) * observations.std(ddof=1) / math.sqrt(n))


def pool(levels: Iterable[Level]) -> list[Row]:
    """One row for each concurrency, in rising order."""
    visits: dict[int, list[Level]] = {}
    for level in levels:
        visits.setdefault(level.batch_size, []).append(level)
    return [_pooled(visits[batch_size]) for batch_size in sorted(visits)]


def _pooled(visits: list[Level]) -> Row:
    good = [visit for visit in visits if visit.samples] or visits
    samples = sum(visit.samples for visit in visits)
    fields = good[0].model_dump(include=set(Row.model_fields))
    fields.update(samples=samples, errors=sum(visit.errors for visit in visits))
    if samples and len(good) > 1:
        fields.update({name: _weighted(good, name) for name in _AVERAGED})
        fields.update(_percentiles([x for v in good for x in _evenly(v.spread, v.samples)], samples))
        fields["throughput"] = samples / sum(v.samples / v.throughput for v in good if v.throughput)
        fields["latency_margin"] = _pooled_margin(good)
    return Row(**fields)


def _pooled_margin(visits: list[Level]) -> float | None:
    known = [(visit.samples, visit.latency_margin) for visit in visits if visit.latency_margin is not None]
    if not known:
        return margin([visit.latency_mean for visit in visits if visit.latency_mean is not None])
    return math.hypot(*(samples * width for samples, width in known)) / sum(n for n, _ in known)


def _weighted(visits: list[Level], name: str) -> float | None:
    known = [visit for visit in visits if getattr(visit, name) is not None]
    return fmean([getattr(v, name) for v in known], [v.samples for v in known]) if known else None


def _percentiles(latencies: Sequence[float], samples: int) -> dict[str, float | None]:
    p50, p90, p99 = np.percentile(latencies, [50, 90, 99]).tolist()
    return {"latency_p50": p50, "latency_p90": p90, "latency_p99": p99 if samples >= P99_SAMPLES else None}


def _evenly(values: Sequence[float], count: int) -> list[float]:
    """`count` values with the distribution of `values`: the same ones, sorted, if there are as many."""
    return list(np.quantile(values, (np.arange(count) + 0.5) / count, method="hazen").tolist())


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
