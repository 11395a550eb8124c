"""Describe a submission's services, start them, and wait for them."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from modelyard.artifacts import references
from modelyard.artifacts.references import Placement
from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.pipeline.quantize import require_servable
from modelyard.platforms.interface import Owner, Role, ServiceSpec, ServiceStatus, Serving, State
from modelyard.submissions.ids import temporary_name
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Pins, StoredSubmission

log = logging.getLogger(__name__)


def describe(
    name: str, role: Role, owner: Owner, pins: Pins, params: GenerationParams, placement: Placement
) -> ServiceSpec:
    return ServiceSpec(
        name=name,
        role=role,
        owner=owner,
        target=placement.target,
        model=placement.uri,
        context_length=params.context_length,
        num_parameters=pins.num_parameters,
        weight_bytes=placement.weight_bytes,
        gpu_count=placement.gpu_count,
    )


def live_spec(installation: Installation, stored: StoredSubmission) -> ServiceSpec:
    owner = Owner(installation.id, stored.submission_id)
    return _checked_spec(installation, stored, stored.service_name, Role.LIVE, owner, stored.targets[0])


def profiler_name(job: TaskRun) -> str:
    return temporary_name("profiler", job.submission_id, job.target or "", job.run.dag_id, job.run.run_id)


def profiler_spec(installation: Installation, stored: StoredSubmission, job: TaskRun) -> ServiceSpec:
    owner = Owner(installation.id, job.submission_id, job.run.dag_id, job.run.run_id)
    return _checked_spec(
        installation, stored, profiler_name(job), Role.PROFILER, owner, job.target or stored.targets[0]
    )


def _checked_spec(
    installation: Installation, stored: StoredSubmission, name: str, role: Role, owner: Owner, target: str
) -> ServiceSpec:
    """Every way to a service leads through here, so no cleared task can serve a partial or damaged artifact."""
    placement = references.placement(installation.database, stored.submission_id, target)
    require_servable(installation, placement)
    return describe(name, role, owner, stored.pins, stored.generation_params, placement)


@dataclass(frozen=True)
class Readiness:
    state: State
    detail: str
    statuses: Sequence[ServiceStatus] = ()
    """Of each service, in the order in which they were named."""

    @property
    def settled(self) -> bool:
        return self.state != State.STARTING

    def require_ready(self, waited_seconds: float) -> None:
        if self.state == State.STARTING:
            raise NonRetryableError(
                f"Not ready after {waited_seconds:g} s (ready_timeout_seconds). {self.detail}"
            )
        if self.state == State.FAILED:
            raise NonRetryableError(self.detail)
        if self.state == State.ABSENT:
            raise ModelyardError(f"{self.detail} Something deleted it while it started.")


def readiness(serving: Serving, names: Sequence[str]) -> Readiness:
    """The state of whichever service is worst off."""
    worst_first = (State.FAILED, State.ABSENT, State.STARTING, State.READY)
    statuses = {name: serving.status(name) for name in names}
    name, status = min(statuses.items(), key=lambda item: worst_first.index(item[1].state))
    detail = f"Service {name} is {status.state}. {status.detail}".strip()
    return Readiness(status.state, detail, list(statuses.values()))


def poll_seconds(installation: Installation) -> float:
    return 0.2 if installation.settings.platform == "local" else 2


def start_and_wait(installation: Installation, specs: Sequence[ServiceSpec]) -> Sequence[ServiceStatus]:
    """For a task that was cleared or retried alone, and cannot count on the sensor before it."""
    for spec in specs:
        installation.serving.create(spec)
    names, timeout = [spec.name for spec in specs], installation.settings.ready_timeout_seconds
    found = wait(installation, names, timeout)
    found.require_ready(timeout)
    return found.statuses


def wait(installation: Installation, names: Sequence[str], seconds: float) -> Readiness:
    deadline, said = time.monotonic() + seconds, ""
    while not (found := readiness(installation.serving, names)).settled and time.monotonic() < deadline:
        if found.detail != said:
            log.info("%s", said := found.detail)
        time.sleep(poll_seconds(installation))
    return found


def endpoint_of(status: ServiceStatus) -> Endpoint:
    if status.endpoint is None:
        raise ModelyardError(f"The service is {status.state}, and no longer ready. {status.detail}")
    return status.endpoint
