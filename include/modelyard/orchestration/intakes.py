"""What has become of a run of `modelyard_submit`."""

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Intake:
    conf: dict[str, Any]
    submission_id: str | None = None
    rejection: str | None = None
    has_failed: bool = False


class Intakes(Protocol):
    def intake(self, run_id: str) -> Intake | None:
        """None if there is no such run."""
