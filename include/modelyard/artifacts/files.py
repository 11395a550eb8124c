"""A submission's files: read an artifact's manifest, and delete what a torn-down submission leaves."""

from typing import TYPE_CHECKING

from modelyard.artifacts import references
from modelyard.connections import Connections
from modelyard.db.database import Database
from modelyard.db.deletions import delete_unless_used
from modelyard.errors import NonRetryableError, from_quantizer

if TYPE_CHECKING:
    from quantizer.manifest import Manifest


def find_manifest(connections: Connections, uri: str) -> "Manifest | None":
    from quantizer.manifest import read_manifest

    with from_quantizer():
        return read_manifest(connections.store(uri))


def require_manifest(connections: Connections, uri: str) -> "Manifest":
    if (manifest := find_manifest(connections, uri)) is None:
        raise NonRetryableError(f"{uri} has no manifest, so it is no artifact. Clear the quantize task.")
    if not uri.endswith(f"/{manifest.key}"):
        raise NonRetryableError(
            f"{uri} was built from other input than intake saw: the calibration text or the "
            "quantizer's version has changed. Delete it and submit again."
        )
    return manifest


def mirror_of(mirror_url: str, revision: str) -> str | None:
    """Where the quantizer keeps its copy of a source, if it is to keep one."""
    return f"{mirror_url}/{revision}" if mirror_url else None


def delete_files(
    database: Database, connections: Connections, submission_id: str, revision: str, mirror_url: str
) -> None:
    """Of a torn-down submission's artifacts and mirrored source, those that no other submission needs."""
    places = {uri: references.is_needed(uri) for uri in references.unreleased(database, submission_id)}
    if mirror := mirror_of(mirror_url, revision):
        places = {mirror: references.is_source_needed(revision)} | places
    with from_quantizer():
        for uri, is_needed in places.items():
            delete_unless_used(database, uri, is_needed, connections.store(uri).delete_all)
    references.release(database, submission_id)  # Last: until then the lifecycle sees work left to do.
