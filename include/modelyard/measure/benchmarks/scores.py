"""The scores of public benchmarks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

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


class HarnessRun(BaseModel):
    harness_version: str
    context_length: int
    truncated: int = Field(description="The prompts that filled the context, to which longer ones are cut.")

    @property
    def warning(self) -> str | None:
        if not self.truncated:
            return None
        return (
            f"The benchmarks' prompts were cut to the context of {self.context_length:,} tokens, so the scores do "
            "not compare with published ones. Submit with a higher max_input_tokens."
        )


def side_by_side(models: Sequence[Sequence[BenchmarkScore] | None]) -> dict[str, list[BenchmarkScore | None]]:
    """For each task and metric that any model has, every model's score."""
    named = [{score.name: score for score in scores or ()} for scores in models]
    return {name: [each.get(name) for each in named] for name in sorted(set().union(*named))}


def scores_in(results: dict[str, Any]) -> Iterator[BenchmarkScore]:
    """From the harness's results. A group that has scores of its own, such as mmlu, stands for its parts."""
    scored = {
        task: figures for task, figures in results["results"].items() if any("," in key for key in figures)
    }
    groups = results.get("group_subtasks", {})
    parts = {part for group in scored for part in groups.get(group, ())}
    for task, figures in scored.items():
        for key, value in figures.items():
            metric, _, kept_by = key.partition(",")
            if task in parts or not kept_by or metric.endswith("_stderr") or _number(value) is None:
                continue
            yield BenchmarkScore(
                task=task,
                metric=metric if kept_by == "none" else key,
                value=value,
                standard_error=_number(figures.get(f"{metric}_stderr,{kept_by}")),
                samples=results["n-samples"].get(task, {}).get("effective", figures.get("sample_len")),
                num_fewshot=results["n-shot"].get(task),
            )


def _number(value: object) -> float | None:
    """The harness writes "N/A" where it has none."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
