"""Processes that we started: find them again, end them, and learn why they failed."""

import contextlib
import fcntl
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil


@contextlib.contextmanager
def locked(folder: Path, mode: int = 0o777) -> Iterator[None]:
    """Only one process at a time starts or ends those whose state is in `folder`."""
    folder.mkdir(mode, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def find(pid: int, *, with_argument: str) -> psutil.Process | None:
    """The process, unless it has ended. The argument tells it from a newer process with the same id."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for _ in range(50):  # A process has no arguments for a moment while it starts or exits.
            if arguments := process.cmdline():
                return process if with_argument in arguments else None
            if not is_alive(process):
                break
            time.sleep(0.01)
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def end(processes: Sequence[psutil.Process], grace_seconds: float = 10) -> None:
    """SIGTERM, then SIGKILL. Returns when all have ended."""
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in filter(is_alive, processes):
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        deadline = time.monotonic() + grace_seconds
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)


def last_error(lines: Iterable[str]) -> str | None:
    """Our programs end a failure with a line that starts `error: `."""
    found = [line.removeprefix("error: ").strip() for line in lines if line.startswith("error: ")]
    return found[-1] if found else None
