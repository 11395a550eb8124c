"""A profile from levels, with warnings about its figures."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from modelyard.measure.profiling.curve import crossing, points, throughput_at
from modelyard.measure.profiling.levels import pool
from modelyard.measure.profiling.results import Level, Profile, Row
from modelyard.measure.profiling.search import ran_out_of_time
from modelyard.measure.profiling.settings import STANDARD_LATENCY, Sweep, Workload

# The share of a prompt that may come from the cache: a BOS token or a chance match of the first word.
CACHED_TOLERANCE = 0.05
_OUT_OF_RANGE = "There is no throughput at"


def build_profile(levels: Sequence[Level], sweep: Sweep, workload: Workload | None = None) -> Profile:
    rows = pool(levels)
    warnings = [
        *_about_range(rows, sweep.latency_target),
        *_about_time(levels, rows, sweep),
        *_about_load(levels, rows),
    ]
    if workload:
        warnings += _about_tokens(levels, workload)
    return Profile(
        latencies=rows,
        latency_target=sweep.latency_target,
        throughput_3p7s=throughput_at(rows, STANDARD_LATENCY),
        throughput_3p7s_interval=_interval(rows, STANDARD_LATENCY),
        throughput_at_target=throughput_at(rows, sweep.latency_target),
        throughput_at_target_interval=_interval(rows, sweep.latency_target),
        workload=workload,
        seconds=sum(level.seconds for level in levels),
        warnings=warnings,
    )


def figures_at(profile: Profile, target: float) -> dict[str, Any]:
    """The fields of `profile` that depend on the target, for another one."""
    rows = profile.latencies
    others = (warning for warning in profile.warnings if not warning.startswith(_OUT_OF_RANGE))
    return {
        "latency_target": target,
        "throughput_at_target": throughput_at(rows, target),
        "throughput_at_target_interval": _interval(rows, target),
        "warnings": [*_about_range(rows, target), *others],
    }


def _interval(rows: list[Row], target: float) -> tuple[float, float] | None:
    found = crossing(points(rows), target)
    if found is None or found.margin is None:
        return None
    low, high = max(0.0, found.throughput - found.margin), found.throughput + found.margin
    # Rounded outwards, so that it holds the rounded throughput too.
    return math.floor(low * 100) / 100, math.ceil(high * 100) / 100


def _about_range(rows: list[Row], target: float) -> Iterator[str]:
    curve = points(rows)
    if curve and crossing(curve, target) is None:
        nearest, side = (curve[0], "above") if curve[0].latency > target else (curve[-1], "below")
        yield (
            f"{_OUT_OF_RANGE} {target:g} s: the measured range ends at concurrency "
            f"{nearest.batch_size}, whose mean latency ({nearest.latency:.3g} s) is {side} it."
        )


def _about_time(levels: Sequence[Level], rows: list[Row], sweep: Sweep) -> Iterator[str]:
    remedy = "Raise its max_seconds: the pool's sweep.max_seconds, or --max-seconds."
    if sweep.batches:
        counted = {row.batch_size: row.samples + row.errors for row in rows}
        if short := sorted({size for size in sweep.batches if counted.get(size, 0) < sweep.fixed_samples}):
            yield (
                f"The sweep's {sweep.max_seconds:g} s ran out before it finished concurrency "
                f"{_listed(short)}. {remedy}"
            )
    elif ran_out_of_time(levels, sweep):
        yield f"The sweep stopped early: its {sweep.max_seconds:g} s left too little time for another level. {remedy}"


def _about_load(levels: Sequence[Level], rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.errors:
            cause = next((v.first_error for v in levels if v.batch_size == row.batch_size and v.errors), None)
            consequence = ", so it is left out of the throughput" if row.overloaded else ""
            yield (
                f"{row.errors} of {row.samples + row.errors} requests failed at concurrency "
                f"{row.batch_size}{consequence}. The first: {cause}"
            )
    if limited := sorted({level.batch_size for level in levels if level.client_limited}):
        yield (
            f"The client was the limit at concurrency {_listed(limited)}, so the server may be faster than "
            "measured. Give the profiler a core of its own."
        )


def _about_tokens(levels: Sequence[Level], workload: Workload) -> Iterator[str]:
    answered = [level for level in levels if level.samples]
    inputs = [level.input_tokens for level in answered if level.input_tokens is not None]
    outputs = [level.output_tokens for level in answered if level.output_tokens is not None]
    if len(inputs) < len(answered) or len(outputs) < len(answered):
        yield "The server reports no usage, so the token counts could not be verified."
    if (seen := _furthest(inputs, workload.input_tokens)) is not None:
        yield (
            f"The server counted {seen:.6g} input tokens a request, not {workload.input_tokens}. "
            "Check that the tokenizer is the model's."
        )
    if (seen := _furthest(outputs, workload.output_tokens)) is not None:
        yield (
            f"Replies had {seen:.6g} output tokens on average, not {workload.output_tokens}, so the figures "
            "are for another workload. Check that the server honours ignore_eos and max_tokens."
        )
    cached = max((level.cached_tokens or 0 for level in answered), default=0)
    if cached > max(2, CACHED_TOLERANCE * workload.input_tokens):
        yield f"The server took {cached:.0f} tokens a request from its prefix cache, so it looks faster than it is."


def _furthest(means: list[float], asked: int) -> float | None:
    wrong = [mean for mean in means if not math.isclose(mean, asked)]
    return max(wrong, key=lambda mean: abs(mean - asked), default=None)


def _listed(sizes: Sequence[int]) -> str:
    return ", ".join(map(str, sizes))
