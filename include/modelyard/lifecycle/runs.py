"""Whether a run still accounts for what it has started."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from modelyard.db.tables import now
from modelyard.installation import Installation
from modelyard.submissions import stages
from modelyard.submissions.submissions import Run

RunState = Literal["running", "paused", "ended"] | None
"""Airflow's word on a run. A paused one has no task at work. None is for a run that it does not know."""


class Runs:
    def __init__(self, installation: Installation, ask_airflow: Callable[[Run], RunState]) -> None:
        self._database = installation.database
        self.state = cache(ask_airflow)
        self._patience = {
            "paused": timedelta(minutes=installation.settings.paused_grace_minutes),
            # It may be `modelyard run`'s, or not triggered yet.
            None: timedelta(hours=installation.settings.abandon_after_hours),
        }

    def goes_on(self, submission_id: str, run: Run, since: datetime | None = None) -> bool:
        """One that is paused or unknown counts until it has long been silent. `since` is one more sign of life."""
        if (state := self.state(run)) not in self._patience:
            return state == "running"
        signs = filter(None, [since, stages.last_sign_of_life(self._database, submission_id, run)])
        return any(now() - sign < self._patience[state] for sign in signs)
