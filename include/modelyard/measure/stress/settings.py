"""What a service has to pass before it counts as deployed."""

from pydantic import Field

from modelyard.typed import Typed


class StressRules(Typed):
    warm_up_requests: int = Field(1, ge=0)
    requests_per_round: int = Field(5, ge=1)
    timeout_seconds: float = Field(20, gt=0)
    max_mean_seconds: float = Field(3, gt=0)
    max_rounds: int = Field(5, ge=1)
    pause_seconds: float = Field(2, ge=0)
    """After a round with a failure. Refused connections would use up every round in an instant."""
