"""The settings of ratings, retirement and the judge. Parsing a DAG imports this, so it stays light."""

from typing import Self

from pydantic import Field, model_validator

from modelyard.endpoint import Endpoint, KeyVariable, ServerUrl, authorization
from modelyard.typed import Schedule, Typed


class RetirementRule(Typed):
    keep_top: int = Field(5, ge=1)
    battles: int = Field(5000, ge=1)
    """After this many, a rating is used as it is, without its interval."""
    early: bool = True
    risk: float = Field(0.025, gt=0, lt=0.5)
    """The chance that one model is ever called clearly better than its equal, however often we look."""


class RatingSettings(Typed):
    include_judge: bool = True
    retirement: RetirementRule = RetirementRule()


class JudgeSettings(Typed):
    url: ServerUrl = ""
    """Of a server with OpenAI's chat API. Without it, nothing is judged."""
    model: str = ""
    api_key_env: KeyVariable | None = None
    schedule: Schedule = "15 * * * *"
    battles: int = Field(100, ge=1, le=10_000)
    """In each run."""
    concurrency: int = Field(4, ge=1, le=256)
    conversations: str | None = None
    """A JSONL file to use instead of the shipped set."""
    criteria: str = (
        "Prefer the reply that stays in character, answers what was said, and invites another turn."
    )

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("a judge needs both url and model. Set the other too.")
        return self

    def endpoint(self) -> Endpoint:
        return Endpoint(self.url, self.model, authorization(self.api_key_env, "judge.api_key_env"))
