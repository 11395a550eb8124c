"""Wait for a turn on a capped pool."""

from datetime import timedelta

from modelyard.db.tables import now
from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import gpu_queue
from modelyard.pipeline.claim import claim
from modelyard.submissions.stages import TaskRun


def wait_for_gpus(installation: Installation, job: TaskRun) -> str | None:
    claim(installation, job)
    return obstacle(installation, job.submission_id)


def obstacle(installation: Installation, submission_id: str) -> str | None:
    """What the submission still waits for. None once it has its GPUs."""
    wait, hours = (
        gpu_queue.ask(installation.database, submission_id, installation.settings),
        installation.settings.lifecycle.gpu_wait_hours,
    )
    if wait and now() - wait.since >= timedelta(hours=hours):
        raise NonRetryableError(
            f"Gave up after {hours:g} h (lifecycle.gpu_wait_hours). {wait.cause} "
            "Deactivate a model or raise the cap, then redeploy this one."
        )
    return wait.cause if wait else None


def require_gpus(installation: Installation, submission_id: str) -> None:
    """For a task that was cleared alone, and so has gone past the queue."""
    if installation.settings.lifecycle.caps and (cause := obstacle(installation, submission_id)):
        raise NonRetryableError(f"{cause} Clear wait_for_gpus and the tasks after it.")
