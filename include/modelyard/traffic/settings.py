"""The settings under `[gateway]`."""

from pydantic import Field

from modelyard.typed import Typed


class GatewaySettings(Typed):
    max_requests: int = Field(512, ge=1)
    """Under way or queued, for each model in each worker."""
    timeout_seconds: float = Field(600, gt=0, le=86_400)
