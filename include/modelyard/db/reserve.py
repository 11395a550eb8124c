"""A file beside an SQLite database that holds disk space for the commands that free a full disk.

Even reading needs a little room, and a teardown has to be on record before its files go.
"""

import contextlib
import os
import shutil
from pathlib import Path

from modelyard.db.url import parse_url

_BYTES = 4 << 20
_STEP_BYTES = 512 << 10
"""Enough for one command. The rest is kept, in case another program takes what was freed."""


def keep_reserve(database_url: str) -> None:
    """Make it whole again, if the disk can spare that."""
    if (path := _path(database_url)) and (lacking := _BYTES - _size(path)) > 0 and _free(path) > 3 * _BYTES:
        with contextlib.suppress(OSError), path.open("ab") as file:
            file.write(os.urandom(lacking))  # A file system may compress zeros.


def use_reserve(database_url: str) -> None:
    """Free enough for one command, if the disk lacks that."""
    if (path := _path(database_url)) and _free(path) < _STEP_BYTES:
        with contextlib.suppress(OSError):
            os.truncate(path, max(0, _size(path) - _STEP_BYTES))


def is_disk_full(database_url: str) -> bool:
    """What the reserve has freed does not count."""
    return bool((path := _path(database_url)) and _free(path) < _BYTES)


def _path(database_url: str) -> Path | None:
    url = parse_url(database_url)
    path = Path(f"{url.database}.reserve")
    return path if url.get_backend_name() == "sqlite" and path.parent.is_dir() else None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _free(path: Path) -> int:
    return shutil.disk_usage(path.parent).free
