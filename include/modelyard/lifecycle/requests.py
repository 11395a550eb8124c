"""What users ask for, checked alike from the command line and over HTTP."""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from modelyard.canaries.settings import LEAST_AUTO_SHARE
from modelyard.canaries.shares import Share
from modelyard.errors import BadInput
from modelyard.submissions import ids
from modelyard.submissions.labels import Line
from modelyard.submissions.schema import MAX_REPLICAS
from modelyard.typed import Typed

SUBMIT_DAG = "modelyard_submit"
OPERATE_DAG = "modelyard_operate"
LIFECYCLE_DAG = "modelyard_lifecycle"


class Action(StrEnum):
    """What `modelyard_operate` does."""

    REDEPLOY = "redeploy"
    ADD_TARGET = "add-target"
    SCALE = "scale"
    DEACTIVATE = "deactivate"
    TEARDOWN = "teardown"
    CANCEL = "cancel"


RESUBMIT = "resubmit"
BUILDING = (Action.REDEPLOY, Action.ADD_TARGET, RESUBMIT)
"""The operations that run stages of the pipeline. The others only scale or remove services, and remove files."""

DESCRIPTIONS = {
    Action.DEACTIVATE: "Remove a model's service, and keep its files.",
    Action.REDEPLOY: "Serve an inactive or failed submission again.",
    Action.TEARDOWN: "Remove a model's service and files for good. The record stays.",
    Action.CANCEL: "Stop a submission that is still pending.",
}
"""Of the actions that take nothing but an id, for their commands and routes."""


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text))


def check_name(name: str) -> str:
    if not is_name(name):
        raise BadInput(f"The name {name[:70]!r} should be at most 63 letters, digits, '.', '-' and '_'.")
    if ids.looks_like_id(name):
        raise BadInput(f"The name {name!r} reads as a submission's id does. Choose another.")
    return name


def command_to_end(holder: str) -> str:
    """For a protection that `unprotect` leaves."""
    kind, _, subject = holder.partition(":")
    commands = {"name": "unpromote", "canary": "rollback", "blend": "deactivate", "ab-test": "ab-test end"}
    return f"{commands[kind]} {subject}"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank.")
    return text


Word = Annotated[Line, AfterValidator(_not_blank)]


class ProtectionRequest(Typed):
    reason: Word | None = None
    until: datetime | None = Field(None, description="UTC unless it names a zone. If null, it has no end.")

    @field_validator("until")
    @classmethod
    def _in_utc(cls, until: datetime | None) -> datetime | None:
        if until is None:
            return None
        if not 2000 < until.year < 9000:
            raise ValueError("should be a day or a time, such as 2030-01-31 or 2030-01-31T18:00.")
        return until.astimezone(UTC) if until.tzinfo else until.replace(tzinfo=UTC)


class NewTarget(Typed):
    target: Word


class Scaling(Typed):
    replicas: int = Field(ge=1, le=MAX_REPLICAS)

    @field_validator("replicas", mode="before")
    @classmethod
    def _refuse_below_one(cls, given: Any) -> Any:
        if re.fullmatch(r"0|-\d+", str(given).strip()):
            raise ValueError("should be 1 or more. `modelyard deactivate` stops a model.")
        return given


class Promotion(Typed):
    submission_id: Word
    share: Share | None = Field(
        None, description='Of the traffic, as a canary: "10%" or 0.1. If null, all of it.'
    )
    auto: bool = Field(False, description="A canary that climbs through `canary.shares` while it holds up.")
    force: bool = Field(
        False, description="Even if it failed its evaluation, or as a canary. The record will say so."
    )

    @model_validator(mode="after")
    def _leave_room_to_compare(self) -> Self:
        if self.auto and self.share and self.share < LEAST_AUTO_SHARE:
            raise ValueError("share: too few users to tell whether it holds up. Give --auto 1% or more.")
        return self


class EvaluationRequest(Typed):
    cases: str | list[dict[str, Any]] | None = Field(
        None,
        description="The cases, or the text of a JSONL or CSV file. If null, as the settings' `evaluation`.",
    )
    name: Word = Field("cases", description="Of the set.")
    baseline: Word | None = Field(None, description="An id or a promoted name.")
    minimum: float | None = Field(None, ge=0, le=1)


class AbTest(Typed):
    name: str
    submissions: list[Word] = Field(max_length=100)
    hours: float = Field(gt=0, le=10_000, description="Counted from its start.")
    deactivate: list[Word] = Field([], description="Those of its submissions that are to stop when it ends.")

    @field_validator("submissions", "deactivate")
    @classmethod
    def _as_a_set(cls, given: list[str]) -> list[str]:
        return sorted(set(map(ids.as_typed, given)))

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(self.submissions) < 2:
            raise ValueError("An A/B test needs two different submissions or more.")
        if others := set(self.deactivate).difference(self.submissions):
            raise ValueError(f"deactivate: {min(others)} is not in this test. Add it, or leave it out.")
        return self
