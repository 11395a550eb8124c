"""The scores of public benchmarks."""

from pydantic import BaseModel, Field


class BenchmarkScore(BaseModel):
    task: str
    metric: str = Field(description="The harness's name, with its filter if it has one.")
    value: float
    standard_error: float | None
    samples: int | None
    num_fewshot: int | None

    @property
    def name(self) -> str:
        return f"{self.task} {self.metric}"

    def describe(self) -> str:
        return f"{self.value:.3f}" + ("" if self.standard_error is None else f" ± {self.standard_error:.3f}")
