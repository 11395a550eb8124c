"""Give a submission its id and its row, and read the row back."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from modelyard.actor import current_actor
from modelyard.artifacts.references import Placement
from modelyard.db.database import Database
from modelyard.db.tables import ENDPOINT, artifact_references, now, status_history, submissions
from modelyard.errors import BadInput
from modelyard.steps.settings import Step
from modelyard.submissions import ids
from modelyard.submissions.blend import Blend
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.schema import GenerationParams, Submission
from modelyard.submissions.shapes import Shape
from modelyard.submissions.status import NotFound, Status
from quantizer.schemes import SourceQuantization

_STORED = sa.select(submissions, ENDPOINT)


class Scorer(BaseModel, frozen=True):
    """A reward model or safety classifier that Modelyard serves itself."""

    model: str
    revision: str | None
    num_parameters: int
    weight_bytes: int
    context_length: int


class SharingPins(BaseModel, frozen=True):
    """What a shared submission needs of a service, and what its base can offer others."""

    rank: int
    """0 for full weights."""
    bytes_per_rank: int
    base_output_version: int
    schemes_with_adapters: list[str]
    """Those in which a server of the base can load adapters."""
    obstacles: dict[str, str]
    """By scheme: why this adapter cannot be shared."""


class Pins(BaseModel, frozen=True):
    """What intake looked up, so that nothing moves under a submission afterwards."""

    revision: str
    base_revision: str | None
    calibration_sha256: str | None
    architecture: str
    num_parameters: int
    source_bytes: int
    weight_bytes: dict[str, int]
    """By scheme."""
    attention_heads: int
    key_value_heads: int = 1
    row_groups: int = 0
    """At 4 bits, the number of GPUs has to divide this too."""
    divided_sizes: int = 0
    """And under every scheme this."""
    experts: int = 0
    expert_groups: dict[str, int] = {}
    """By scheme. If the number of GPUs does not divide it, each GPU gets whole experts."""
    cache_bytes_per_token: int
    windowed_bytes_per_token: int = 0
    """The part of that which is kept only for the last `window_tokens`."""
    window_tokens: int = 0
    state_bytes: int = 0
    """What recurrent layers keep for each sample."""
    check_bytes: int = 0
    calibration_bytes: int = 0
    """What each takes of the quantizer's GPU."""
    has_tower: bool = False
    reward: Scorer | str
    """A scorer, `logprob`, or the name of an endpoint in the settings."""
    output_version: int = 1
    """Of the quantizer, so that a target that is added after an upgrade serves the same model."""
    base_repo: str | None = None
    base_was_named: bool = False
    """By the submission's `base_model`, and not by the adapter."""
    notes: dict[str, str] = {}
    source_quantization: SourceQuantization | None = None
    sharing: SharingPins | None = None
    """Only for a submission that is served shared."""


@dataclass(frozen=True)
class Run:
    dag_id: str
    run_id: str


@dataclass(frozen=True)
class StoredSubmission:
    """What the pipeline needs of any submission. A blend has no more than this."""

    submission_id: str
    members: dict[str, float]
    """See `members_of`."""
    targets: list[str]
    steps: tuple[Step, ...]
    """The team's steps as they were when its owner began."""
    status: Status
    status_at: datetime
    run: Run
    family_friendly_score: float | None
    intake_run_id: str | None = field(default=None, kw_only=True)
    """The run of `modelyard_submit` that is to trigger its first run."""

    @property
    def is_blend(self) -> bool:
        return self.submission_id not in self.members


@dataclass(frozen=True)
class StoredModel(StoredSubmission):
    """A single model, which has weights and a service."""

    service_name: str
    model_repo: str
    quantization: str
    calibration: str | None
    generation_params: GenerationParams
    formatter: Formatter | Literal["tokenizer"]
    pins: Pins
    endpoint: str | None


def members_of(row: sa.Row[*tuple[Any, ...]]) -> dict[str, float]:
    """Those that make a submission's replies, with their weights. A single model is its own only member."""
    return (
        dict(zip(row.submissions, row.weights, strict=True)) if row.submissions else {row.submission_id: 1.0}
    )


def find_by_intake_key(within: Database | sa.Connection, intake_key: str) -> str | None:
    query = sa.select(submissions.c.submission_id).where(submissions.c.intake_key == intake_key)
    found: str | None = within.scalar(query)
    return found


def register(
    database: Database,
    intake_key: str,
    submission: Submission,
    pins: Pins,
    shape: Shape,
    placements: Sequence[Placement],
) -> str:
    """Store a pending submission under the next free version. The same `intake_key` gets the same id."""
    params = submission.generation_params
    with database.write(lock="intake") as connection:
        if known := find_by_intake_key(connection, intake_key):
            return known
        version, submission_id = _next_free_version(connection, submission.model_repo)
        _insert(
            connection,
            submission_id,
            intake_key,
            shape,
            submission.model_dump(exclude={"base_model", "base_revision"})
            | params.model_dump(include={"best_of", "max_input_tokens", "max_output_tokens"})
            | {
                "version": version,
                "submission_type": "basic",
                "model_group": ids.model_group(submission.model_repo),
                "language_model": submission.model_repo,
                "serving": "shared" if pins.sharing else "dedicated",
                "revision": pins.revision,
                "base_repo": pins.base_repo,
                "base_revision": pins.base_revision,
                "model_architecture": pins.architecture,
                "model_num_parameters": pins.num_parameters,
                "model_size": size_label(pins.num_parameters),
                "pins": pins.model_dump(),
            },
        )
        rows = [asdict(each) | {"submission_id": submission_id} for each in placements]
        connection.execute(artifact_references.insert(), rows)
    return submission_id


def register_blend(database: Database, intake_key: str, blend: Blend, shape: Shape) -> str:
    """As `register` does for a single model."""
    with database.write(lock="intake") as connection:
        if known := find_by_intake_key(connection, intake_key):
            return known
        while _is_taken(connection, blend_id := ids.blend_id(now().date())):
            pass
        filled = {
            "version": 1,
            "model_name": blend.model_name or blend_id,
            "ranking_group": "blended",
            "language_model": ",".join(blend.members),
            "weights": list(blend.members.values()),
            "targets": [],
        }
        _insert(connection, blend_id, intake_key, shape, blend.model_dump() | filled)
    return blend_id


def _insert(
    connection: sa.Connection, submission_id: str, intake_key: str, shape: Shape, columns: dict[str, Any]
) -> None:
    at, reason = now(), "Submitted."
    connection.execute(
        submissions.insert().values(
            **columns,
            submission_id=submission_id,
            service_name=ids.service_name(submission_id),
            intake_key=intake_key,
            timestamp=at,
            shape=shape.model_dump(mode="json"),
            status=Status.PENDING,
            status_reason=reason,
            status_at=at,
            dag_id=ids.dag_id(submission_id),
            run_id=ids.FIRST_RUN_ID,
        )
    )
    connection.execute(
        status_history.insert().values(
            submission_id=submission_id, status=Status.PENDING, reason=reason, at=at, actor=current_actor()
        )
    )


def _is_taken(connection: sa.Connection, submission_id: str) -> bool:
    has_name = submissions.c.service_name == ids.service_name(submission_id)
    taken = sa.exists().where(has_name | (submissions.c.submission_id == submission_id))
    return bool(connection.scalar(sa.select(taken)))


def _next_free_version(connection: sa.Connection, model_repo: str) -> tuple[int, str]:
    newest = sa.select(sa.func.max(submissions.c.version)).where(submissions.c.model_repo == model_repo)
    for version in itertools.count((connection.scalar(newest) or 0) + 1):
        submission_id = ids.submission_id(model_repo, version)
        if not _is_taken(connection, submission_id):
            break
    return version, submission_id


def size_label(num_parameters: int) -> str:
    """As people name models: 135M, 1.7B, 12B."""
    scaled, unit = float(num_parameters), ""
    for larger in "KMBT":
        if scaled >= 999.5:
            scaled, unit = scaled / 1000, larger
    return f"{round(scaled, 1 if scaled < 10 else 0):g}{unit}"


def add_target(database: Database, submission_id: str, placement: Placement) -> None:
    this = submissions.c.submission_id == submission_id
    with database.write(lock=submission_id) as connection:
        targets = connection.execute(sa.select(submissions.c.targets).where(this)).scalar_one()
        if placement.target not in targets:
            connection.execute(submissions.update().where(this).values(targets=[*targets, placement.target]))
            connection.execute(
                artifact_references.insert().values(submission_id=submission_id, **asdict(placement))
            )


def update(database: Database, submission_id: str, **values: Any) -> None:
    with database.write(lock=submission_id) as connection:
        connection.execute(
            submissions.update().where(submissions.c.submission_id == submission_id).values(values)
        )


def load(database: Database, submission_id: str) -> StoredSubmission:
    with database.read() as connection:
        row = connection.execute(_STORED.where(submissions.c.submission_id == submission_id)).first()
    if row is None:
        raise NotFound(submission_id)
    return _stored(row)


def load_model(database: Database, submission_id: str) -> StoredModel:
    if not isinstance(stored := load(database, submission_id), StoredModel):
        raise BadInput(
            f"{submission_id} is a blend, which has no weights and no service of its own. "
            f"Name one of its members: {', '.join(stored.members)}."
        )
    return stored


def load_all(database: Database, statuses: Collection[Status]) -> list[StoredSubmission]:
    query = _STORED.where(submissions.c.status.in_(statuses)).order_by(submissions.c.timestamp)
    with database.read() as connection:
        return [_stored(row) for row in connection.execute(query)]


def _stored(row: sa.Row[Any]) -> StoredSubmission:
    stored = StoredSubmission(
        submission_id=row.submission_id,
        members=members_of(row),
        targets=row.targets,
        steps=tuple(Step(**step) for step in row.shape.get("steps", ())),
        status=Status(row.status),
        status_at=row.status_at,
        run=Run(row.dag_id, row.run_id),
        family_friendly_score=row.family_friendly_score,
        intake_run_id=row.intake_run_id,
    )
    if stored.is_blend:
        return stored
    return StoredModel(
        **vars(stored),
        service_name=row.service_name,
        model_repo=row.model_repo,
        quantization=row.quantization,
        calibration=row.calibration,
        generation_params=GenerationParams(**row.generation_params),
        formatter="tokenizer" if row.formatter == "tokenizer" else Formatter(**row.formatter),
        pins=Pins(**row.pins),
        endpoint=row.endpoint,
    )
