"""Whether remote weights are only streamed through memory or also kept on disk, and where."""

import logging
import os
from pathlib import Path

from quantizer.checkpoint.repo import Repo
from quantizer.progress import Progress
from quantizer.stores.folder import FolderStore, free_bytes, require_room

log = logging.getLogger(__name__)


def stage(repo: Repo, scratch: Path, progress: Progress, *, artifact_on_disk: bool, read_twice: bool) -> None:
    if isinstance(repo.files, FolderStore):
        return
    cache, folder = repo.files.cache_folder, scratch / repo.revision
    lacking = sum(file.size for file in repo.weight_files if not (cache and file.is_at(cache)))
    # The same disk may also have to hold the artifact, or else the fitted int4 codes.
    room = lacking * (2 if artifact_on_disk else 1.3)
    if cache and artifact_on_disk and _is_writable(cache) and room < free_bytes(cache):
        repo.files.cache([file for file in repo.needed_files if file not in repo.weight_files])
        repo.download_to(cache, progress.counter("Downloading", lacking))
    elif cache and not lacking:
        repo.download_to(cache, None)
    elif repo.is_pickled:
        size = sum(file.size for file in repo.weight_files)
        require_room(scratch, size, "reading .bin weights")
        repo.download_to(folder, progress.counter("Downloading", size))
    elif read_twice and room < free_bytes(scratch):
        repo.spool_in(folder)
    elif read_twice:
        log.info("The scratch folder has no room for %s, so it is streamed for each pass.", repo.source)


def _is_writable(folder: Path) -> bool:
    return os.access(next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK)), os.W_OK)
