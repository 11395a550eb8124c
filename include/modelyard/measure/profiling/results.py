"""A sweep's results. These are stored as JSON; docs/profiling.md defines each field."""

from pydantic import BaseModel, ConfigDict

from modelyard.measure.profiling.settings import Workload

OVERLOADED_ABOVE = 0.25


class Row(BaseModel):
    """The figures of one concurrency. Times are in seconds."""

    model_config = ConfigDict(frozen=True)

    batch_size: int
    throughput: float | None = None
    latency_mean: float | None = None
    latency_p50: float | None = None
    latency_p90: float | None = None
    latency_p99: float | None = None
    latency_margin: float | None = None
    time_to_first_token: float | None = None
    time_between_tokens: float | None = None
    tokens_per_second: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    samples: int = 0
    errors: int = 0

    @property
    def overloaded(self) -> bool:
        """So many requests failed that the latency of the others says little about this concurrency."""
        sent = self.samples + self.errors
        # The root is about two standard deviations, so that two failures do not rule out a short level.
        return self.latency_mean is None or self.errors > OVERLOADED_ABOVE * sent + sent**0.5


class Level(Row):
    """One period of load at one concurrency. An adaptive sweep may come back to a concurrency."""

    seconds: float = 0
    # The sorted latencies, evenly thinned when many, from which levels are pooled into percentiles.
    spread: tuple[float, ...] = ()
    first_error: str | None = None
    client_limited: bool = False
    cached_tokens: float | None = None


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = 1
    latencies: list[Row]
    latency_target: float
    throughput_3p7s: float | None = None
    throughput_3p7s_interval: tuple[float, float] | None = None
    throughput_at_target: float | None = None
    throughput_at_target_interval: tuple[float, float] | None = None
    workload: Workload | None = None
    seconds: float = 0
    warnings: list[str] = []


def cost_per_1000_requests(hourly_price: float | None, throughput: float | None) -> float | None:
    """What 1,000 requests cost on a server kept busy at `throughput` requests a second."""
    if hourly_price is None or not throughput:
        return None
    return hourly_price / (throughput * 3600) * 1000
