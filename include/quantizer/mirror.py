"""A copy of a source's needed files, from which artifacts can be built after the repo is gone."""

import hashlib
import json

from quantizer.checkpoint.model import Model, assemble
from quantizer.checkpoint.repo import Repo
from quantizer.errors import BadInput, QuantizerError
from quantizer.manifest import read_record
from quantizer.progress import Progress
from quantizer.stores import Store
from quantizer.stores.base import MIRROR_MARKER, FileInfo, Files, OnBytes
from quantizer.workers import run_each, thread_count

FORMAT_VERSION = 1


def open_mirror(store: Store, revision: str | None, base_revision: str | None) -> Model | None:
    """The model in a complete mirror, if that is of the pinned revision."""
    record = read_record(store, MIRROR_MARKER, FORMAT_VERSION)
    if not record or record["model"]["revision"] != revision:
        return None
    base = record["base"]
    if base and base_revision not in (None, base["revision"]):
        return None

    def repo(part: str) -> Repo:
        pinned = record[part]["revision"]
        return Repo(record[part]["source"], store.below(pinned), pinned)

    return assemble(repo("model"), repo("base") if base else None)


def mirrored_revision(store: Store) -> str | None:
    record = read_record(store, MIRROR_MARKER, FORMAT_VERSION)
    return record["model"]["revision"] if record else None


def write_mirror(model: Model, store: Store, progress: Progress) -> Model:
    """Copy what the mirror lacks, mark it complete, and return the model as read from there."""
    if not read_record(store, MIRROR_MARKER, FORMAT_VERSION):
        try:
            _fill(model, store, progress)
        except (QuantizerError, OSError):
            # A job that finished the mirror first has deleted our half-written files.
            if not read_record(store, MIRROR_MARKER, FORMAT_VERSION):
                raise
    if mirrored := open_mirror(store, *model.revisions()):
        return mirrored
    raise _occupied(store)


def _fill(model: Model, store: Store, progress: Progress) -> None:
    present = store.list()
    if any(name.partition("/")[0] not in model.revisions() for name in present):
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
    store.write(
        MIRROR_MARKER, json.dumps({"format_version": FORMAT_VERSION, **record}).encode(), replace=False
    )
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
