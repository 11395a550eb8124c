"""Which submission refers to which artifact. An artifact is deleted with its last reference."""

from collections import defaultdict
from dataclasses import dataclass, fields
from typing import Any, Self

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import artifact_references as references
from modelyard.db.tables import now, stages, submissions
from modelyard.errors import BadInput
from modelyard.platforms.interface import AdapterRoom
from modelyard.submissions.status import Status

IS_BUILDING = (stages.c.state == "running") & stages.c.stage.startswith("quantize_")
_NEEDS_FILES = submissions.c.status != Status.TORNDOWN
_HAS_A_JOB = sa.exists().where(stages.c.submission_id == submissions.c.submission_id, IS_BUILDING)


@dataclass(frozen=True)
class Placement:
    """A submission's artifact for one target, and the room that it needs there."""

    target: str
    uri: str
    scheme: str
    weight_bytes: int
    gpu_count: int
    base_uri: str | None = None
    """If `uri` is an adapter by itself: the artifact that it is served on."""
    adapter_room: AdapterRoom | None = None
    """For a shared submission: that of a service which it starts."""

    @property
    def weights_uri(self) -> str:
        """What a service for it is started with."""
        return self.base_uri or self.uri

    @property
    def adapter_uri(self) -> str | None:
        return self.uri if self.base_uri else None

    @property
    def uris(self) -> list[str]:
        return [self.base_uri, self.uri] if self.base_uri else [self.uri]

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        """From a row that has the columns of `PLACEMENT`."""
        values = {column.name: getattr(row, column.name) for column in PLACEMENT}
        values["adapter_room"] = row.adapter_room and AdapterRoom(**row.adapter_room)
        return cls(**values)


PLACEMENT = [references.c[field.name] for field in fields(Placement)]


def _refers_to(uri: str) -> sa.ColumnElement[bool]:
    return (references.c.uri == uri) | (references.c.base_uri == uri)


def _one(submission_id: str, target: str) -> sa.ColumnElement[bool]:
    return (references.c.submission_id == submission_id) & (references.c.target == target)


def placement(database: Database, submission_id: str, target: str) -> Placement:
    row = database.first(sa.select(*PLACEMENT).where(_one(submission_id, target)))
    if row is None:
        raise BadInput(f"{submission_id} has no artifact for {target!r}. `modelyard add-target` builds one.")
    return Placement.of(row)


def mark_ready(database: Database, submission_id: str, target: str, **facts: Any) -> None:
    with database.write(lock=submission_id) as connection:
        ready_at = sa.func.coalesce(references.c.ready_at, sa.literal(now(), references.c.ready_at.type))
        connection.execute(
            references.update().where(_one(submission_id, target)).values(ready_at=ready_at, **facts)
        )


def ready_targets(database: Database) -> set[tuple[str, str]]:
    query = sa.select(references.c.submission_id, references.c.target).where(
        references.c.ready_at.is_not(None), references.c.released_at.is_(None)
    )
    return {(submission_id, target) for submission_id, target in database.rows(query)}


def users(database: Database, root: str, folder: str) -> set[str]:
    """The submissions that ever had their artifact, or their source's mirror, in this folder of `root`."""
    of_artifact = sa.select(references.c.submission_id).where(_refers_to(f"{root}/{folder}"))
    of_mirror = sa.select(submissions.c.submission_id).filter_by(revision=folder)
    return set(database.scalars(of_artifact.union(of_mirror)))


def folders_of(database: Database, submission_id: str) -> set[str]:
    query = sa.select(*references.c["uri", "base_uri"]).filter_by(submission_id=submission_id)
    return {uri for row in database.rows(query) for uri in row if uri}


def unreleased(database: Database, submission_id: str) -> bool:
    """Whether the submission has yet to release an artifact."""
    query = sa.select(references.c.uri).filter_by(submission_id=submission_id, released_at=None)
    return bool(database.first(query))


def is_needed(uri: str) -> sa.ColumnElement[bool]:
    """`uri` is an artifact's folder, or a mirror's, which is named as its revision. A job may be writing there."""
    uses_it = _refers_to(uri) | (submissions.c.revision == uri.rpartition("/")[2])
    return sa.exists(references.join(submissions).select().where(uses_it, _NEEDS_FILES | _HAS_A_JOB))


def needed_folders(database: Database, mirror_url: str) -> dict[str, set[str]]:
    """The artifacts and mirrors that are needed, by root. An artifact may be under an earlier `artifacts_url`."""
    query = sa.select(submissions.c.revision, *references.c["uri", "base_uri"]).join_from(
        references, submissions
    )
    found = defaultdict(set)
    for revision, *uris in database.rows(query.where(_NEEDS_FILES)):
        for uri in filter(None, uris):
            root, _, folder = uri.rpartition("/")
            found[root].add(folder)
        if mirror_url:
            found[mirror_url].add(revision)
    return found


def release(database: Database, submission_id: str) -> None:
    ours = references.update().filter_by(submission_id=submission_id, released_at=None)
    with database.write(lock=submission_id) as connection:
        connection.execute(ours.values(released_at=now()))
