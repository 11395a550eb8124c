"""Whoever can trigger a DAG must not thereby read whatever its workers can."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from modelyard.errors import BadInput
from modelyard.submissions.locations import is_hub_repo
from quantizer.checkpoint import TEMPLATES


def require_allowed(field: str, location: str, roots: Sequence[str]) -> None:
    if is_hub_repo(location):
        return
    location = os.path.expanduser(location.removeprefix("file://"))  # noqa: PTH111  (As an adapter may write it.)
    if location.startswith("s3://"):
        if ".." in location.split("/") or not any(f"{location}/".startswith(f"{root}/") for root in roots):
            raise _outside(field, location, location, roots)
        return
    folders = [_real(root) for root in roots if not root.startswith("s3://")]
    place = _real(location)
    for path in (Path(location), *_linked_files(place), *_linked_templates(place)):
        if not any(map(_real(path).is_relative_to, folders)) and not _is_cached_blob(path, folders):
            raise _outside(field, str(path), str(_real(path)), roots)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises at a loop of links.


def _linked_files(folder: Path) -> list[Path]:
    """Only at the top, where a model's files are."""
    with contextlib.suppress(OSError):  # It is a file, or whoever reads it will say what is wrong.
        return [path for path in folder.iterdir() if path.is_symlink() and not path.is_dir()]
    return []


def _linked_templates(folder: Path) -> list[Path]:
    """Named chat templates are the only files that are read from a subfolder."""
    templates = folder / TEMPLATES
    return [templates, *_linked_files(templates)] if os.path.lexists(templates) else []


def _is_cached_blob(path: Path, folders: Sequence[Path]) -> bool:
    """The Hub's cache links a snapshot's files to its repo's blobs, and some of those to the whole cache's."""
    snapshot = _real(path.parent.parent if path.parent.name == TEMPLATES else path.parent)
    repo = snapshot.parent.parent
    return (
        snapshot.parent.name == "snapshots"
        and repo.name.startswith(("models--", "datasets--"))
        and any(map(snapshot.is_relative_to, folders))
        and any(_real(path).is_relative_to(owner / "blobs") for owner in (repo, repo.parent))
    )


def _outside(field: str, named: str, real: str, roots: Sequence[str]) -> BadInput:
    subject = named if real == named else f"{named} leads to {real}, which"
    parent = real.rpartition("/")[0] if real.count("/") > 2 else real
    return BadInput(
        f"{field}: {subject} is outside the allowed roots ({', '.join(roots) or 'none are set'}). "
        f"Add it to allowed_roots in modelyard.toml, or set MODELYARD_ALLOWED_ROOTS={parent}"
    )
