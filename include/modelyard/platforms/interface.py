"""All that the rest of Modelyard knows of a platform: its services, its jobs and its checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError
from modelyard.findings import Finding
from modelyard.steps.results import MAX_BYTES

if TYPE_CHECKING:
    from modelyard.connections import Connections
    from modelyard.db.database import Database
    from modelyard.settings.schema import Settings
    from modelyard.steps.settings import Step
    from modelyard.submissions.schema import GenerationParams
    from modelyard.submissions.submissions import Pins, StoredModel


class Role(StrEnum):
    LIVE = "live"
    """Serves a submission, or several that share it, for as long as any is deployed."""
    PROFILER = "profiler"
    """Exists for one measurement, so that the load never meets real traffic."""
    SCORER = "scorer"
    """A reward model or safety classifier that submissions share."""


@dataclass(frozen=True)
class Owner:
    """Whose a job or service is. On a cluster these are its labels and annotations."""

    installation: str
    """The database's own id: two installations in one namespace leave each other's objects alone."""
    submission_id: str | None = None
    dag_id: str | None = None
    run_id: str | None = None


@dataclass(frozen=True)
class AdapterRoom:
    """What a shared service sets aside for adapters when it starts. All 0 if its model can take none."""

    slots: int = 0
    rank: int = 0
    slot_bytes: int = 0
    """At 16 bits."""


@dataclass(frozen=True)
class ServiceSpec:
    name: str
    """Also the model's name in requests."""
    role: Role
    owner: Owner
    target: str
    """Empty for a reward model on the default pool of reward models."""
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
    has_tower: bool = False
    """For images or sound. It is not loaded, since only text is served."""
    expert_groups: int = 0
    """In a row of a MoE's quantized experts, which may be cut only between groups."""
    replicas: int | None = None
    """None for its pool's number."""
    room: AdapterRoom | None = None
    """Only of a shared service, which also answers to the names that `Serving.add_model` gives it."""
    catalog: str = ""
    """Where a cluster's replicas look those names up."""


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
    replicas: int = 0
    """How many answer as specified."""
    replica_problem: str = ""
    """What keeps another one from starting."""

    def require_endpoint(self) -> Endpoint:
        if self.endpoint is None:
            raise ModelyardError(f"The service is {self.state}, and no longer ready. {self.detail}")
        return self.endpoint


@dataclass(frozen=True)
class Service:
    name: str
    role: Role
    owner: Owner


class Serving(Protocol):
    poll_seconds: float
    """How often to ask whether a service is ready."""

    def create(self, spec: ServiceSpec) -> None:
        """Start the service, unless it already runs as specified. Does not wait."""

    def scale(self, name: str, replicas: int) -> None:
        """Restarts no replica, and those that go finish their requests. Does not wait."""

    def models(self, name: str) -> set[str]:
        """The names that have been added to a shared service."""

    def add_model(self, name: str, model: str, adapter: str | None) -> None:
        """From now on every replica answers to `model`, also after a restart: with that artifact, or as its base."""

    def remove_model(self, name: str, model: str) -> None: ...

    def is_lost(self, name: str) -> bool:
        """Whether it stays down unless it is created again."""

    def status(self, name: str) -> ServiceStatus: ...

    def endpoint_for_jobs(self, name: str) -> Endpoint:
        """Where a job reaches the service, which may not be where a task does."""

    def delete(self, name: str) -> None:
        """Remove the service if it exists."""

    def list(self) -> list[Service]:
        """The services of this installation."""


@dataclass(frozen=True)
class QuantizeJob:
    owner: Owner
    target: str
    arguments: Sequence[str]
    """What follows `python -m quantizer`."""
    source_bytes: int


@dataclass(frozen=True)
class ProfileJob:
    owner: Owner
    target: str
    argument: str
    """What follows `python -m modelyard.profiling`."""
    service: str
    seconds: float
    """The longest that it may take."""


@dataclass(frozen=True)
class StepJob:
    """A team's own program. It reads the file that RECORD_VARIABLE names, and writes RESULT_VARIABLE's."""

    owner: Owner
    name: str
    image: str
    command: Sequence[str]
    pod_template: dict[str, Any]
    record: str
    seconds: float
    max_result_bytes: int
    """One more byte than this is read, so that a longer result can be told."""

    @classmethod
    def of(cls, step: "Step", owner: Owner, record: str) -> Self:
        assert step.image
        return cls(
            owner=owner,
            name=step.name,
            image=step.image,
            command=step.command,
            pod_template=step.pod_template,
            record=record,
            seconds=step.timeout_seconds,
            max_result_bytes=MAX_BYTES,
        )


@dataclass(frozen=True)
class BenchmarksJob:
    owner: Owner
    argument: str
    """What follows `python -m modelyard.harness`."""
    artifact: str
    """Where it reads the tokenizer."""


Job = QuantizeJob | ProfileJob | StepJob | BenchmarksJob
RECORD_VARIABLE, RESULT_VARIABLE = "MODELYARD_STEP_RECORD", "MODELYARD_STEP_RESULT"


@dataclass(frozen=True)
class JobUsage:
    """The GPUs that one try of a job has held so far."""

    name: str
    submission_id: str
    stage: str
    pool: str
    gpus: int
    since: datetime
    until: datetime


class Jobs(Protocol):
    def run(self, job: QuantizeJob | StepJob | BenchmarksJob, on_line: Callable[[], None]) -> bytes:
        """Run the job from within the task, and return a step's result or the harness's last lines.

        `on_line` may raise to stop it.
        """

    def usage(self) -> Sequence[JobUsage]:
        """Of the jobs that `list` gives."""

    def list(self) -> dict[str, Owner]:
        """The jobs of this installation that can outlive their task, by name."""

    def delete(self, name: str) -> None: ...


@dataclass
class Platform(ABC):
    settings: "Settings"
    connections: "Connections"
    installation_id: Callable[[], str]
    """Called only when needed, so that `doctor` can check a platform without the database."""

    is_local: ClassVar[bool]
    """Whether its services run on this machine, where any process can see them and `down` stops them."""

    @property
    @abstractmethod
    def services(self) -> Serving: ...

    @property
    @abstractmethod
    def jobs(self) -> Jobs: ...

    @abstractmethod
    def check_settings(self, targets: Sequence[str]) -> None:
        """At intake: raise if the settings lack what a submission for these targets needs."""

    def check_model(self, pins: "Pins", params: "GenerationParams", replicas: int) -> None:  # noqa: B027
        """At intake and before scaling: raise if the model cannot run here, although it fits its pools."""

    def why_not_act_on(self, open_database: Callable[[], "Database"]) -> str | None:
        """Why a command on this machine must not change what the database records."""
        return None

    def downloads(self, stored: "StoredModel") -> dict[str, str]:
        """The models that a submission's run fetches to this machine, and what each is."""
        return {}

    def diagnose_folder(self, name: str, setting: str, folder: str) -> Finding | None:
        """For `doctor`, like the next three: a finding if files cannot be kept in a folder."""
        return None

    def diagnose_sqlite(self, database: str) -> Finding | None:
        return None

    @abstractmethod
    def diagnose_software(self) -> Finding:
        """Whether the packages or images that it runs are there."""

    @abstractmethod
    def diagnose_cluster(self) -> Iterator[Finding]: ...
