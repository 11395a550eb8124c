"""A copy of a source's needed files, from which artifacts can be built after the repo is gone."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from quantizer.checkpoint.assembly import assemble
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import Repo
from quantizer.errors import BadInput, QuantizerError
from quantizer.fixes import OUTPUT_VERSION
from quantizer.manifest import read_record
from quantizer.progress import Progress
from quantizer.stores import Store
from quantizer.stores.base import MIRROR_MARKER, FileInfo, Files, OnBytes
from quantizer.workers import run_each, thread_count

FORMAT_VERSION = 1
ADDITIONS = "added"


def open_mirror(
    store: Store,
    revision: str | None,
    base_revision: str | None,
    base: str | None = None,
    output_version: int | None = None,
) -> Model | None:
    """The model in a complete mirror, if that is of the pinned revision and has all that is asked for."""
    for record in _records(store):
        theirs = record["base"] or {"source": None, "revision": None}
        same_base = base_revision == theirs["revision"] if base_revision else base in (None, theirs["source"])
        if (
            record["model"]["revision"] == revision
            and same_base
            and record.get("output_version", 1) >= (output_version or 1)
        ):
            return _open(store, record, output_version or OUTPUT_VERSION)
    return None


def _records(store: Store) -> Iterator[dict[str, Any]]:
    """The first copy's, then one for each other base or output version that was added to it."""
    if first := read_record(store, MIRROR_MARKER, FORMAT_VERSION):
        yield first
        for name in store.list_in(ADDITIONS):
            if record := read_record(store, name, FORMAT_VERSION):
                yield record


def _open(store: Store, record: dict[str, Any], output_version: int) -> Model:
    def repo(part: str) -> Repo:
        pinned = record[part]["revision"]
        return Repo(record[part]["source"], store.below(pinned), pinned, output_version)

    return assemble(repo("model"), repo("base") if record["base"] else None)


def mirrored_revision(store: Store) -> str | None:
    record = read_record(store, MIRROR_MARKER, FORMAT_VERSION)
    return record["model"]["revision"] if record else None


def write_mirror(model: Model, store: Store, progress: Progress) -> Model:
    """Copy what the mirror lacks, mark it complete, and return the model as read from there."""

    def mirrored() -> Model | None:
        return open_mirror(store, *model.revisions(), output_version=model.output_version)

    if found := mirrored():
        return found
    try:
        _fill(model, store, progress)
    except (QuantizerError, OSError):
        # A job that finished the mirror first has deleted our half-written files.
        if not mirrored():
            raise
    if found := mirrored():
        return found
    raise _occupied(store)


def _fill(model: Model, store: Store, progress: Progress) -> None:
    present, first = store.list(), mirrored_revision(store)
    strays = any(name.partition("/")[0] not in model.revisions() for name in present)
    # Two jobs may start to mirror one adapter on two bases.
    is_ours = any(name.startswith(f"{model.repo.revision}/") for name in present)
    if first not in (None, model.repo.revision) or (not first and strays and not is_ours):
        raise _occupied(store)
    needed = {
        f"{repo.revision}/{file.name}": (repo.files, file)
        for repo in model.repos
        for file in repo.needed_files
    }
    lacking = [name for name in needed if name not in present]
    with progress.task("Mirroring", sum(needed[name][1].size for name in lacking)) as advance:
        threads = thread_count(waits=True)
        run_each(lambda name: _copy(*needed[name], store, name, advance), lacking, threads, progress, store)
    parts = {"model": model.repo, "base": model.base}
    record = {
        part: repo and {"source": repo.source, "revision": repo.revision} for part, repo in parts.items()
    }
    data = json.dumps(
        {"format_version": FORMAT_VERSION, "output_version": model.output_version, **record}
    ).encode()
    if not store.write(MIRROR_MARKER, data, replace=False):
        store.write(f"{ADDITIONS}/{hashlib.sha256(data).hexdigest()[:16]}.json", data)
    store.sweep()


def _copy(files: Files, file: FileInfo, store: Store, name: str, on_bytes: OnBytes) -> None:
    digest = hashlib.sha256()
    with store.create(name, file.size) as writer:
        for piece in files.pieces(file):
            digest.update(piece)
            writer.write(piece)
            on_bytes(len(piece))
        if file.sha256 not in (None, digest.hexdigest()):
            raise files.damaged(file)
        writer.commit(replace=False)


def _occupied(store: Store) -> BadInput:
    return BadInput(f"The mirror {store.url} holds something else. Give each revision a mirror of its own.")
