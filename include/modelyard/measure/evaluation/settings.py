"""What every submission is evaluated on."""

from typing import Self

from pydantic import Field, model_validator

from modelyard.typed import Typed, Words


class EvaluationSettings(Typed):
    cases: str | None = None
    """A JSONL or CSV file."""
    baseline: str | None = None
    """An id or a promoted name."""
    minimum: float | None = Field(None, ge=0, le=1)
    tasks: Words = []
    """Of lm-evaluation-harness."""
    task_folder: str | None = None
    """With tasks of the team's own, where the job runs."""
    num_fewshot: int | None = Field(None, ge=0)
    limit: int | None = Field(None, ge=1)
    """The most samples of each task."""
    concurrency: int = Field(4, ge=1, le=256)

    @model_validator(mode="after")
    def _gates_need_cases(self) -> Self:
        if not self.cases and (self.baseline or self.minimum is not None):
            raise ValueError("baseline and minimum apply to cases. Set that too.")
        return self
