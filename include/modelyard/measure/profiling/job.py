"""A sweep as a pod's argument, and its results as lines of the pod's log."""

import base64

from pydantic import BaseModel, ConfigDict

from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput
from modelyard.measure.profiling.results import Level, Profile
from modelyard.measure.profiling.settings import Sweep, Workload

LEVEL_MARK = "MODELYARD-LEVEL "
PROFILE_MARK = "MODELYARD-PROFILE "


class Job(BaseModel):
    """Whoever can read the pod can read this, the endpoint's headers included."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    endpoint: Endpoint
    tokenizer: str
    workload: Workload
    sweep: Sweep
    done: tuple[Level, ...] = ()


def encode_job(job: Job) -> str:
    """Base64, which neither Airflow's templates nor Kubernetes' `$(NAME)` expansion can alter."""
    return base64.b64encode(job.model_dump_json().encode()).decode()


def decode_job(text: str) -> Job:
    try:
        return Job.model_validate_json(base64.b64decode(text))
    except ValueError:
        raise BadInput(
            "The argument is not a profiling job. Check that this image and Airflow's have the same "
            "version of Modelyard."
        ) from None


def format_line(result: Level | Profile) -> str:
    return (LEVEL_MARK if isinstance(result, Level) else PROFILE_MARK) + result.model_dump_json()


def parse_line(line: str) -> Level | Profile | None:
    """The result on a line of the log, after any timestamp. None for other lines, and for one cut short."""
    start = line.find("{")
    for mark, model in ((LEVEL_MARK, Level), (PROFILE_MARK, Profile)):
        if start > 0 and line[:start].endswith(mark):
            try:
                return model.model_validate_json(line[start:])
            except ValueError:
                return None
    return None
