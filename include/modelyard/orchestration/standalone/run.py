"""Run the full pipeline for one submission now, in a throwaway Airflow, and leave nothing running behind."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from modelyard import children
from modelyard.installation import Installation
from modelyard.lifecycle import stopping
from modelyard.orchestration.standalone.environment import airflow_environment
from modelyard.services import uses
from modelyard.services.uses import Purpose
from modelyard.settings.schema import Settings
from modelyard.submissions import stages, submissions
from modelyard.submissions.status import LIVE

_TICK_SECONDS = 0.25


def log_path(settings: Settings, submission_id: str) -> Path:
    return settings.home / "logs" / f"{submission_id}.log"


def run_dag(
    settings: Settings,
    submission_id: str,
    on_tick: Callable[[], None],
    operation: dict[str, Any] | None = None,
) -> bool:
    """Return whether the run was green. `on_tick` is called a few times a second while it lasts.

    With an `operation`, the DAG is `modelyard_operate` and that is its config.
    """
    arguments = [submission_id, json.dumps(operation)] if operation else [submission_id]
    log = log_path(settings, submission_id)
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="modelyard-") as home, log.open("wb") as output:
        runner = subprocess.Popen(
            [sys.executable, "-P", "-m", "modelyard.orchestration.internals.runner", *arguments],
            env=airflow_environment(settings, Path(home)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C reaches us alone, and we end things in order.
        )
        try:
            while runner.poll() is None:
                on_tick()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    runner.wait(_TICK_SECONDS)
        finally:
            if runner.poll() is None:
                _abort(runner)
    on_tick()
    return runner.returncode == 0


def why_it_ended(settings: Settings, submission_id: str) -> str:
    """For a run that left its submission pending, which means that Airflow itself gave up."""
    cause = children.last_error(log_path(settings, submission_id).read_text(errors="replace").splitlines())
    return cause or "Airflow ended before the model was deployed."


def _abort(runner: subprocess.Popen[bytes]) -> None:
    """Freeze the runner first: asked to stop, Airflow would retry the task and start more."""
    process = psutil.Process(runner.pid)
    process.suspend()
    started = children.descendants(process)
    runner.kill()
    runner.wait()
    children.end(started)


def settle(installation: Installation, submission_id: str, reason: str) -> None:
    """However the run ended, make the record match and remove all that it started but a deployed model."""
    database = installation.database
    stages.close_run(database, submission_id, submissions.load(database, submission_id).run, reason)
    for use in uses.active(database, submission_id, (Purpose.PROFILE, Purpose.SAFETY)):
        uses.end(database, submission_id, use.service_name, use.purpose)
    stopping.fail(installation, submission_id, reason)


def stop_local_models(installation: Installation) -> list[str]:
    """Stop every service on this machine, and return the submissions that were live."""
    reason, database = "Stopped by `modelyard down`.", installation.database
    live = [stored.submission_id for stored in submissions.load_all(database, LIVE)]
    for submission_id in {*live, *(use.submission_id for use in uses.active(database))}:
        stopping.deactivate(installation, submission_id, reason, even_if_protected=True)
        settle(installation, submission_id, reason)
    for name in installation.services.unused():
        installation.services.reconcile(name)
    return live
