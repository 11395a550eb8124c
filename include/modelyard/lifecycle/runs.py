"""Whether a run is still going, and so still accounts for what it has started."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from modelyard.db.database import Database
from modelyard.db.tables import now
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.settings.schema import Settings
from modelyard.submissions import ids, stages
from modelyard.submissions.submissions import Run, StoredSubmission

RunState = Literal["running", "paused", "ended"] | None
"""What Airflow says of a run. A paused one has no task running. None is for a run that it does not know."""

PAUSED = "Its DAG was left paused (paused_grace_minutes). Unpause it, and redeploy the model."
_SILENT = "Its run is unknown to Airflow, and silent (abandon_after_hours). Redeploy it."
_NEVER_STARTED = "Its run never started. Redeploy it."
_START_GRACE = timedelta(minutes=15)
"""Between a request and its run's first task. `modelyard run` takes seconds to start its Airflow."""


class RunStates:
    def __init__(
        self, database: Database, settings: Settings, ask_airflow: Callable[[Run], RunState]
    ) -> None:
        self._database = database
        self.state = cache(ask_airflow)
        self._grace = {
            "paused": timedelta(minutes=settings.paused_grace_minutes),
            # It may be that of `modelyard run`.
            None: timedelta(hours=settings.abandon_after_hours),
        }

    def is_going(self, submission_id: str, run: Run, since: datetime | None = None) -> bool:
        """A paused or unknown run counts until it has been idle for its grace. `since` counts as activity."""
        if (state := self.state(run)) not in self._grace:
            return state == "running"
        activity = filter(None, [since, stages.last_activity(self._database, submission_id, run)])
        return any(now() - at < self._grace[state] for at in activity)

    def why_abandoned(self, pending: StoredSubmission) -> str | None:
        """None while a run is working on it, or is about to."""
        submission_id, run, since = pending.submission_id, pending.run, pending.status_at
        is_first = run.run_id == ids.FIRST_RUN_ID
        intake = Run(SUBMIT_DAG, pending.intake_run_id) if is_first and pending.intake_run_id else None
        # Asked first: once that run has ended, a run that is not there will never be.
        intake_state = self.state(intake) if intake else None
        if self.state(run) is None and not stages.last_activity(self._database, submission_id, run):
            if not (intake and intake_state):
                return _NEVER_STARTED if now() - since >= min(_START_GRACE, self._grace[None]) else None
            if self.is_going(submission_id, intake, since):
                return None
            return f"The run {intake.run_id} of {SUBMIT_DAG} stopped before it had triggered its DAG. Redeploy it."
        if self.is_going(submission_id, run, since):
            return None
        if (state := self.state(run)) != "ended":
            return PAUSED if state == "paused" else _SILENT
        causes = [
            f"{stage}: {error}" for stage, error in stages.errors(self._database, submission_id, run).items()
        ]
        return " ".join(["Its run ended before the model was deployed.", *causes])
