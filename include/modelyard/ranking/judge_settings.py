"""The settings of the judge. Parsing a DAG imports this, so it stays light."""

from typing import Self

from pydantic import Field, model_validator

from modelyard.endpoint import Endpoint, KeyVariable, ServerUrl, authorization
from modelyard.typed import Schedule, Typed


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
