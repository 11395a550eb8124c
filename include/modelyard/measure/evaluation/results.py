"""An evaluation, as it is stored and as the routes give it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from modelyard.measure.evaluation.paired import Standing, chance_of_losing

_STANDINGS = {
    "worse": "Clearly worse than",
    "better": "Clearly better than",
    "same": "The same as",
    "too_close": "Too close to call against",
}


class Outcome(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    verdict: Literal["pass", "fail", "error"] = Field(description="An `error` counts in no rate and no test.")
    reply: str | None
    reason: str | None = None
    model_labelled: bool = Field(False, description="Whether the judge model decided it.")
    truncated: bool = Field(False, description="Whether the conversation was cut to fit `max_input_tokens`.")


class CaseResult(Outcome):
    key: str
    line: int
    id: str | None
    message: str = Field(description="The conversation's last.")
    baseline: Outcome | None = None

    @property
    def label(self) -> str:
        return f"Line {self.line} ({self.id})" if self.id else f"Line {self.line}"

    @property
    def change(self) -> Literal["worse", "better"] | None:
        match self.baseline and self.baseline.verdict, self.verdict:
            case "pass", "fail":
                return "worse"
            case "fail", "pass":
                return "better"
        return None


class Comparison(BaseModel):
    verdict: Standing
    pairs: int = Field(description="The cases that were decided for both models.")
    worse: int
    better: int
    p_value: float = Field(description="The chance that an equal model does at least this badly.")


class EvaluationSummary(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    id: int | None = Field(None, description="For `GET evaluations/{id}`.")
    submission_id: str
    at: datetime
    set_name: str
    set_version: str
    from_settings: bool = Field(False, description="Whether the cases were those of `evaluation.cases`.")
    pass_rate: float = Field(description="Of the cases that were decided.")
    interval: tuple[float, float] = Field(description="95%.")
    passes: int
    fails: int
    errors: int
    judge: str | None
    model_labelled: int = Field(description="The cases that the judge model decided.")
    truncated: int = Field(0, description="The cases that were cut to fit `max_input_tokens`.")
    minimum: float | None = None
    baseline_id: str | None = None
    baseline_pass_rate: float | None = None
    comparison: Comparison | None = None
    failure: str | None = Field(None, description="Why it did not pass its baseline or its minimum.")

    @property
    def is_gate(self) -> bool:
        return self.minimum is not None or self.comparison is not None

    @property
    def decided(self) -> int:
        """The cases that its gates rest on. With a baseline, a case has to be decided for both models."""
        return self.comparison.pairs if self.comparison else self.passes + self.fails

    def describe(self) -> str:
        low, high = self.interval
        sentences = [
            f"Passed {self.passes:,} of {self.passes + self.fails:,} cases of {self.set_name} (version "
            f"{self.set_version}): {self.pass_rate:.1%}, with a 95% interval of {low:.1%} to {high:.1%}."
        ]
        if self.errors:
            sentences.append(f"{self.errors:,} more could not be decided.")
        if self.truncated:
            sentences.append(f"{self.truncated:,} were cut to fit max_input_tokens.")
        if self.model_labelled:
            sentences.append(f"{self.model_labelled:,} are model-labelled, by {self.judge}.")
        return " ".join([*sentences, *filter(None, [self.against_baseline(), self.below_minimum()])])

    def against_baseline(self) -> str | None:
        if not (test := self.comparison):
            return None
        p_value = chance_of_losing(test.better, test.worse) if test.verdict == "better" else test.p_value
        return (
            f"{_STANDINGS[test.verdict]} {self.baseline_id} ({self.baseline_pass_rate:.1%}): of {test.pairs:,} "
            f"cases, {test.worse:,} got worse and {test.better:,} better (p = {p_value:.2g})."
        )

    def below_minimum(self) -> str | None:
        if self.minimum is None or self.pass_rate >= self.minimum:
            return None
        return f"Its pass rate of {self.pass_rate:.1%} is below the minimum of {self.minimum:.1%}."


def standing_failure(oldest_first: Iterable[EvaluationSummary]) -> str | None:
    """For each set the newest gate decides. An evaluation that cannot fail clears no failure either."""
    deciding = {each.set_name: each for each in oldest_first if each.is_gate}.values()
    failures = [
        f"Its evaluation on {each.set_name} failed. {each.failure}" for each in deciding if each.failure
    ]
    return " ".join(failures) or None


class Evaluation(EvaluationSummary):
    cases: list[CaseResult] = Field(description="In the order of the file.")

    @property
    def worst_first(self) -> list[CaseResult]:
        return sorted(
            self.cases,
            key=lambda case: (case.change != "worse", case.verdict == "pass", case.change != "better"),
        )


class ForcedPromotion(BaseModel):
    name: str
    reason: str = Field(description="Why it would have been refused.")
    at: datetime


def for_tables(evaluations: Sequence[EvaluationSummary]) -> EvaluationSummary:
    """The newest on the team's own cases, which all models have in common, or else the newest of all."""
    return ([each for each in evaluations if each.from_settings] or evaluations)[-1]
