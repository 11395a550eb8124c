"""Whether a run is still going, and so still accounts for what it has started."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from modelyard.db.database import Database
from modelyard.db.tables import now
from modelyard.settings.schema import Settings
from modelyard.submissions import stages
from modelyard.submissions.submissions import Run

RunState = Literal["running", "paused", "ended"] | None
"""What Airflow says of a run. A paused one has no task running. None is for a run that it does not know."""


class RunStates:
    def __init__(
        self, database: Database, settings: Settings, ask_airflow: Callable[[Run], RunState]
    ) -> None:
        self._database = database
        self.state = cache(ask_airflow)
        self._grace = {
            "paused": timedelta(minutes=settings.paused_grace_minutes),
            # It may be that of `modelyard run`, or not triggered yet.
            None: timedelta(hours=settings.abandon_after_hours),
        }

    def is_going(self, submission_id: str, run: Run, since: datetime | None = None) -> bool:
        """A paused or unknown run counts until it has been idle for its grace. `since` counts as activity."""
        if (state := self.state(run)) not in self._grace:
            return state == "running"
        activity = filter(None, [since, stages.last_activity(self._database, submission_id, run)])
        return any(now() - at < self._grace[state] for at in activity)
