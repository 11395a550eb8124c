"""Keep other accounts out of MODELYARD_HOME, which holds weights, replies and the database."""

import contextlib
import os
import stat
from pathlib import Path

_FOLDERS = ("artifacts", "logs", "pages", "services")


def make_private(home: Path, artifacts_url: str) -> None:
    """Create the home for this account alone, or restrict an existing one."""
    with contextlib.suppress(OSError):  # A pod's may be read-only. Whatever needs to write there says so.
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not home.stat().st_mode & 0o077:
            return
        artifacts = Path(artifacts_url)
        shared_alone = _is_shared(artifacts) and not _is_shared(home)
        chosen = artifacts.is_relative_to(home) and (artifacts != home / "artifacts" or shared_alone)
        if not chosen and not home.stat().st_mode & stat.S_ISVTX and home.stat().st_uid == os.geteuid():
            _restrict(home)
            return
        # Other accounts have to enter the home itself, so restrict what Modelyard keeps in it.
        left_open = {artifacts, *artifacts.parents} if chosen else set()
        for folder in {home / name for name in _FOLDERS} - left_open:
            folder.mkdir(exist_ok=True)
            _restrict(folder)
        if not (database := home / "modelyard.db").exists():
            database.touch()  # SQLite gives its journals this file's mode.
        for file in home.glob("modelyard.db*"):
            _restrict(file)


def _is_shared(path: Path) -> bool:
    """Whether somebody gave it to a group or to another account, which no umask does."""
    if not path.exists():
        return False
    found = path.stat()
    marked = found.st_mode & (stat.S_ISGID | stat.S_ISVTX)
    return bool(marked) or (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid())


def _restrict(path: Path) -> None:
    if (found := path.stat()).st_uid == os.geteuid():
        path.chmod(stat.S_IMODE(found.st_mode) & ~(0o007 if _is_shared(path) else 0o077))
