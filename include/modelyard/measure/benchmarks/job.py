"""A run of the harness as a job's argument, and its result as a line of the job's log."""

import base64
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from modelyard.errors import BadInput, ModelyardError
from modelyard.measure.benchmarks.scores import BenchmarkScore, HarnessRun
from modelyard.measure.evaluation.settings import EvaluationSettings

MARK = "MODELYARD-BENCHMARKS "


class Job(BaseModel):
    """Other accounts can read this, so the service's token comes in OPENAI_API_KEY."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str
    model: str
    tokenizer: str
    context_length: int
    settings: EvaluationSettings

    def encode(self) -> str:
        return base64.b64encode(self.model_dump_json().encode()).decode()


class Report(HarnessRun):
    scores: list[BenchmarkScore]


def decode_job(text: str) -> Job:
    try:
        return Job.model_validate_json(base64.b64decode(text))
    except ValueError:
        raise BadInput(
            "The argument is not a benchmarks job. Check that this image and Airflow's have the same "
            "version of Modelyard."
        ) from None


def find_report(lines: Iterable[str]) -> Report:
    for line in lines:
        if MARK in line:
            return Report.model_validate_json(line.partition(MARK)[2])
    raise ModelyardError("The harness ended without a result. See the task's log.")
