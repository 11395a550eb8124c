"""Derive the submission's status from the outcomes of its run's tasks."""

from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import direct_use, stopping
from modelyard.submissions import stages, submissions
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import Run


def finish(installation: Installation, submission_id: str, run: Run, unfinished: list[str]) -> str:
    """Return the status, or raise unless the run did all of its work."""
    database = installation.database
    stages.close_run(database, submission_id, run)
    errors = stages.errors(database, submission_id, run)
    causes = [f"{stage}: {error}" for stage, error in errors.items() if stage in unfinished]
    if unfinished and not causes:
        causes = [f"These tasks did not succeed: {', '.join(unfinished)}."]
    stored = submissions.load(database, submission_id)
    if stored.status == Status.PENDING and stored.run == run:
        causes = causes or ["The run ended before the model was deployed."]
        stopping.mark(database, submission_id, Status.FAILED, " ".join(causes), owner=run)
    stopping.clean_up(installation, submission_id)
    # Or the first pass to read them would take this run's requests for recent use.
    direct_use.note_counters(installation.services, installation.settings, submission_id)
    if causes:
        raise NonRetryableError(" ".join(causes))
    return stored.status.value
