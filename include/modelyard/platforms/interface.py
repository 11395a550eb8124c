"""All that the stages know about serving. Each platform implements `Serving`."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Protocol

from modelyard.endpoint import Endpoint


class Role(StrEnum):
    LIVE = "live"
    """Serves a submission for as long as it is deployed."""
    PROFILER = "profiler"
    """Exists for one measurement, so that the load never meets real traffic."""
    SCORER = "scorer"
    """A reward model or safety classifier that submissions share."""


@dataclass(frozen=True)
class Owner:
    """What accounts for a pod or service. The reaper removes those for which nothing does any more."""

    installation: str
    """The database's own id: two installations in one namespace leave each other's objects alone."""
    submission_id: str | None = None
    dag_id: str | None = None
    run_id: str | None = None


@dataclass(frozen=True)
class ServiceSpec:
    name: str
    """Also the model's name in requests."""
    role: Role
    owner: Owner
    target: str
    model: str
    """An artifact's folder or s3:// prefix; for a scorer, a Hub repo."""
    context_length: int
    num_parameters: int
    weight_bytes: int
    gpu_count: int
    """For each replica; 0 on a pool without GPUs."""
    revision: str | None = None
    """The commit of a Hub repo."""
    task: Literal["generate", "classify"] = "generate"


class State(StrEnum):
    ABSENT = "absent"
    STARTING = "starting"
    READY = "ready"
    FAILED = "failed"


@dataclass(frozen=True)
class ServiceStatus:
    state: State
    detail: str = ""
    """What it is waiting for, or why it failed."""
    endpoint: Endpoint | None = None
    gpu_counts: dict[str, int] = field(default_factory=dict)
    """What serves one replica, by the device's name."""
    engine: str | None = None
    """The image, or our engine's version."""


@dataclass(frozen=True)
class Service:
    name: str
    role: Role
    owner: Owner


class Serving(Protocol):
    def create(self, spec: ServiceSpec) -> None:
        """Start the service, or leave it be if it already runs as specified. Does not wait."""

    def status(self, name: str) -> ServiceStatus: ...

    def delete(self, name: str) -> None:
        """Remove the service if it exists."""

    def list(self) -> list[Service]:
        """The services of this installation."""
