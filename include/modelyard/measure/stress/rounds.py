"""The figures of a round of requests, and whether it passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, quantiles

from pydantic import BaseModel

from modelyard.measure.stress.settings import StressRules

PERCENTILES = (5, *range(10, 100, 10), 95, 99)


@dataclass(frozen=True)
class Attempt:
    seconds: float
    error: str | None = None
    reached: bool = True


class StressRound(BaseModel):
    """Times are in seconds, and those of failed requests count in the percentiles and the mean."""

    number: int
    requests: int
    failures: int
    percentiles: dict[str, float]
    mean: float
    passed: bool
    cause: str | None
    """Why it did not pass."""


def judge_round(number: int, attempts: Sequence[Attempt], rules: StressRules) -> StressRound:
    seconds = [attempt.seconds for attempt in attempts]
    errors = [attempt.error for attempt in attempts if attempt.error is not None]
    cuts = quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else seconds * 99
    mean = fmean(seconds)
    cause = None
    if errors:
        cause = f"{len(errors)} of {len(attempts)} requests failed. {errors[-1]}"
    elif mean > rules.max_mean_seconds:
        cause = (
            f"the mean time was {mean:.2f} s, over the pool's stress.max_mean_seconds of "
            f"{rules.max_mean_seconds:g}. Lower best_of or max_output_tokens, or choose a faster target."
        )
    return StressRound(
        number=number,
        requests=len(attempts),
        failures=len(errors),
        percentiles={str(percent): cuts[percent - 1] for percent in PERCENTILES},
        mean=mean,
        passed=cause is None,
        cause=cause,
    )
