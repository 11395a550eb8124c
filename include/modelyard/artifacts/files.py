"""A submission's files: read an artifact's manifest, mark what is in use, and delete what no longer is."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from modelyard.artifacts import references
from modelyard.artifacts.marks import Marks
from modelyard.connections import Connections
from modelyard.db.database import Database
from modelyard.db.deletions import delete_unless_used, wait_for_deletions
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


def whole_manifest(connections: Connections, uri: str) -> "Manifest | None":
    """None also if the artifact has lost files."""
    if not (manifest := find_manifest(connections, uri)):
        return None
    with from_quantizer():
        sizes = {name: file.size for name, file in connections.store(uri).list().items()}
    return manifest if all(sizes.get(name) == file.size for name, file in manifest.files.items()) else None


def remove_leftovers(database: Database, connections: Connections, uri: str) -> None:
    """Empty an artifact's folder that a deletion left with neither a manifest nor a job's claim.

    The quantizer refuses such a folder, since it cannot know whose the files are.
    """
    from quantizer.destination import CLAIM

    store = connections.store(uri)

    def leftovers() -> list[str]:
        names = list(store.list())
        # The manifest is read last: a job writes it before it removes its claim.
        return [] if not names or CLAIM in names or find_manifest(connections, uri) else names

    with from_quantizer():
        if leftovers():
            delete_unless_used(database, uri, sa.false(), lambda: store.delete_each(leftovers()))
    wait_for_deletions(database, uri)  # Another task may be doing the same.


def mirror_of(mirror_url: str, revision: str) -> str | None:
    """Where the quantizer keeps its copy of a source, if it is to keep one."""
    return f"{mirror_url}/{revision}" if mirror_url else None


def mark_use(database: Database, connections: Connections, uri: str) -> None:
    """Call before building or relying on a folder. From its return on, no installation deletes it."""
    root, _, folder = uri.rpartition("/")
    wait_for_deletions(database, uri)
    with from_quantizer():
        marks = marks_in(database, connections, root)
        marks.add(folder)
        marks.wait_for_deletions(folder)


def add_missing_marks(database: Database, connections: Connections, mirror_url: str) -> None:
    """For the files that a release without marks has built."""
    with from_quantizer():
        for root, needed in references.needed_folders(database, mirror_url).items():
            marks = marks_in(database, connections, root)
            for folder in filter(marks.has_files, needed - marks.ours()):
                marks.add(folder)


def remove_stale_marks(database: Database, connections: Connections, root: str, mirror_url: str) -> None:
    """Those that were written just after a teardown, and those of killed deletions."""
    with from_quantizer():
        marks = marks_in(database, connections, root)
        for folder in marks.ours() - references.needed_folders(database, mirror_url).get(root, set()):
            if references.users(database, root, folder):  # A restored backup does not know the newest ones.
                _release(database, connections, f"{root}/{folder}")
        marks.remove_expired()


def delete_files(
    database: Database, connections: Connections, submission_id: str, revision: str, mirror_url: str
) -> None:
    """Of a torn-down submission's artifacts and mirrored source, those that nothing else needs."""
    uris = [mirror_of(mirror_url, revision), *sorted(references.folders_of(database, submission_id))]
    with from_quantizer():
        for uri in filter(None, uris):
            _release(database, connections, uri)
    references.release(database, submission_id)  # Last: until then the lifecycle sees work left to do.


def marks_in(database: Database, connections: Connections, root: str) -> Marks:
    """A staging installation that is restored from production's backup has marks of its own."""
    return Marks(connections.store(root), f"{database.installation}_{database.place}")


def _release(database: Database, connections: Connections, uri: str) -> None:
    root, _, folder = uri.rpartition("/")
    marks = marks_in(database, connections, root)
    delete_unless_used(database, uri, references.is_needed(uri), lambda: marks.release(folder))
