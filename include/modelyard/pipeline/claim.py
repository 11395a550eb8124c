"""The check that every stage before `deployed` starts with."""

from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.submissions import submissions
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import LIVE, Status, change_status
from modelyard.submissions.submissions import StoredSubmission


def claim(installation: Installation, job: TaskRun) -> StoredSubmission:
    """Make this run answer for the submission, unless the submission has left the road.

    A run that was restarted after the failure brings a failed submission back. One that merely goes on
    does not, or the next task would undo a cancellation.
    """
    stored = submissions.load(installation.database, job.submission_id)
    status = stored.status
    if status == Status.FAILED and job.restarted_at and job.restarted_at > stored.status_at:
        reason = f"Started again at {job.stage}."
        status = change_status(
            installation.database, job.submission_id, Status.PENDING, reason, only_from=[status]
        )
    if status not in LIVE:
        raise NonRetryableError(
            f"{job.submission_id} is {status}. `modelyard redeploy` brings back one that has its files."
        )
    if status == Status.PENDING and stored.run != job.run:
        submissions.update(
            installation.database, job.submission_id, dag_id=job.run.dag_id, run_id=job.run.run_id
        )
    return stored
