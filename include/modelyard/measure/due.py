"""Which live submissions are to be measured again."""

from collections.abc import Collection
from datetime import datetime, timedelta

from modelyard.artifacts import references
from modelyard.db.database import Database
from modelyard.db.tables import now
from modelyard.errors import BadInput
from modelyard.measure.profiling import profiles
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.status import SERVING, Status
from modelyard.submissions.submissions import StoredSubmission


def due(
    database: Database, settings: Settings, target: str, chosen: Collection[str], targets: Collection[str]
) -> list[str]:
    """The ids to profile on `target`, the longest unmeasured first. A choice by hand overrides what is due."""
    for name in targets:
        settings.pool(name.lower())
    if targets and target not in map(str.lower, targets):
        return []
    ready = references.ready_targets(database)
    last = profiles.last_profiled(database)
    before = now() - timedelta(days=0 if chosen or targets else settings.reprofile.due_after_days)
    measured_at = {
        stored.submission_id: last.get((stored.submission_id, target), stored.status_at)
        for stored in _candidates(database, chosen)
        if (stored.submission_id, target) in ready
    }
    if chosen and targets and not measured_at:
        raise BadInput(
            f"None of those named has an artifact for {target}. Run `modelyard add-target ID {target}`."
        )
    never = {
        key for key, at in measured_at.items() if (key, target) not in last and _has_had_time(settings, at)
    }
    return sorted(
        (key for key, at in measured_at.items() if at <= before or key in never), key=measured_at.__getitem__
    )


def unscored(database: Database, settings: Settings, chosen: Collection[str]) -> list[str]:
    """Serving submissions whose family-friendly score is still unknown."""
    return [
        stored.submission_id
        for stored in _candidates(database, chosen)
        if stored.status in SERVING
        and stored.family_friendly_score is None
        and (chosen or _has_had_time(settings, stored.status_at))
    ]


def _has_had_time(settings: Settings, deployed_at: datetime) -> bool:
    """Whether the run that deployed it has had time to take the first measurements itself."""
    return now() - deployed_at > timedelta(hours=min(6, 24 * settings.reprofile.due_after_days))


def _candidates(database: Database, chosen: Collection[str]) -> list[StoredSubmission]:
    if not chosen:
        return submissions.load_all(database, SERVING)
    found = [submissions.load(database, submission_id) for submission_id in chosen]
    for stored in found:
        if stored.status == Status.TORNDOWN:
            raise BadInput(
                f"{stored.submission_id} is torn down, so it has no files to profile. Leave it out."
            )
    return found
