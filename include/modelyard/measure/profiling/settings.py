"""What to send and for how long. Settings import this module, so it stays light."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

STANDARD_LATENCY = 3.7

BatchSize = Annotated[int, Field(ge=1, le=4096)]
Seconds = Annotated[float, Field(gt=0, le=86_400, allow_inf_nan=False)]


class Workload(BaseModel):
    """The shape of every request."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_tokens: int = Field(default=1024, ge=1, le=1_048_576)
    output_tokens: int = Field(default=64, ge=1, le=131_072)
    best_of: int = Field(default=8, ge=1, le=128)
    # More fields for the request's body. Those that would change its shape, such as `stop`, are left out.
    sampling: dict[str, Any] = Field(default_factory=dict)
    # More names at the same server. Requests go to the model and to these in turn.
    other_models: tuple[str, ...] = ()


class Sweep(BaseModel):
    """The concurrencies to measure: `batches`, or else those that the search for the target picks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    latency_target: Seconds = STANDARD_LATENCY
    batches: tuple[BatchSize, ...] | None = Field(default=None, min_length=1, max_length=64)
    # Requests counted at each concurrency: this many in a fixed sweep, at most this many in an adaptive one.
    samples: int | None = Field(default=None, ge=1, le=100_000)
    max_batch_size: BatchSize = 512
    max_seconds: Seconds = 3600
    request_timeout: Seconds = 120

    @property
    def fixed_samples(self) -> int:
        return self.samples or 200

    @property
    def longest_seconds(self) -> float:
        """With a request that is sent at the last moment."""
        return self.max_seconds + self.request_timeout

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.batches and max(self.batches) > self.max_batch_size:
            raise ValueError(
                f"batches holds {max(self.batches)}, above max_batch_size ({self.max_batch_size}): "
                "lower the one or raise the other"
            )
        if self.request_timeout <= self.latency_target:
            raise ValueError(
                f"request_timeout ({self.request_timeout:g} s) must be longer than "
                f"latency_target ({self.latency_target:g} s)"
            )
        return self
