"""Wait for room on a capped pool."""

from modelyard.installation import Installation
from modelyard.lifecycle import gpu_queue
from modelyard.submissions.ownership import claim
from modelyard.submissions.stages import TaskRun


def wait_for_gpus(installation: Installation, task: TaskRun) -> str | None:
    """What the submission still waits for. None once it has its GPUs."""
    claim(installation.database, task, installation.settings.steps)
    return gpu_queue.ask_for_gpus(installation.database, task.submission_id, installation.settings)
