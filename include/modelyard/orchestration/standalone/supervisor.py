"""Keep Airflow's components running until told to stop.

`airflow standalone` does the same, but its log servers listen on every interface.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from modelyard import children

COMPONENTS = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}
_AIRFLOW = "modelyard.orchestration.standalone.component"
_MAX_RESTARTS = 3
_STABLE_SECONDS = 120


def _start(home: Path, name: str, *arguments: str) -> subprocess.Popen[bytes]:
    with (home / f"{name}.log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", _AIRFLOW, name, *arguments], stdout=log, stderr=log
        )


def _wait_for_database(home: Path) -> None:
    """A component cannot start without it, and would use up its restarts in a minute's outage."""
    _start(home, "db", "check", "--retry", str(sys.maxsize), "--retry-delay", "1").wait()


def supervise(home: Path) -> str:
    """Return only when something fails for good, with the cause."""
    if _start(home, "db", "migrate").wait():
        return f"its database could not be set up. See {home / 'db.log'}."
    running = {name: _start(home, name, *arguments) for name, arguments in COMPONENTS.items()}
    deaths: dict[str, list[float]] = {name: [] for name in COMPONENTS}
    while True:
        time.sleep(0.5)
        for name in [name for name, process in running.items() if process.poll() is not None]:
            now = time.monotonic()
            deaths[name] = [at for at in deaths[name] if now - at < _STABLE_SECONDS] + [now]
            if len(deaths[name]) > _MAX_RESTARTS:
                return f"its {name} keeps exiting. See {home / f'{name}.log'}."
            _wait_for_database(home)
            running[name] = _start(home, name, *COMPONENTS[name])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        sys.exit(f"error: {supervise(Path(sys.argv[1]))}")
    finally:
        children.end(children.descendants(psutil.Process()), grace_seconds=5)
