"""Run one of the team's own steps, and store what it answers."""

import json
from typing import Any

from modelyard.db.database import Database
from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle.restore import require_serving
from modelyard.pipeline.deploy import deploy_and_wait
from modelyard.platforms.interface import StepJob
from modelyard.steps.functions import call_function
from modelyard.steps.results import from_file, from_value
from modelyard.steps.settings import Step
from modelyard.submissions import results, submissions
from modelyard.submissions.records import shown_record
from modelyard.submissions.stages import TaskRun


def run_step(installation: Installation, task: TaskRun) -> Any:
    """The whole stage, where the task runs the step itself. The pod operator calls `plan` and `record`."""
    step, given = _prepare(installation, task)
    if step.function:
        return _save(installation, task, from_value(call_function(step.function, given)))
    job = _job(installation, task, step, given)
    return record(installation, task, installation.platform.jobs.run(job, lambda: None))


def plan(installation: Installation, task: TaskRun) -> StepJob:
    return _job(installation, task, *_prepare(installation, task))


def record(installation: Installation, task: TaskRun, written: bytes) -> Any:
    return _save(installation, task, from_file(written))


def _job(installation: Installation, task: TaskRun, step: Step, given: dict[str, Any]) -> StepJob:
    if not step.image:
        raise NonRetryableError(f"{step.name} has changed from an image to a function. Clear this task.")
    if names := installation.services.for_chat(task.submission_id):  # A blend has no endpoint.
        given["endpoint"] = installation.platform.services.endpoint_for_jobs(names[0]).url
    return StepJob.of(step, task.owner(installation.id), json.dumps(given, ensure_ascii=False))


def _prepare(installation: Installation, task: TaskRun) -> tuple[Step, dict[str, Any]]:
    """Have the model ready. Return the step as its run began with it, and the record as `show --json` prints it."""
    database, submission_id = installation.database, task.submission_id
    if _find(database, task).when == "before_deployed":
        deploy_and_wait(installation, task)
    else:
        require_serving(installation.services, submission_id)
    results.forget(database, task)
    # Found again, since a failed submission that is started again takes the present steps.
    step = _find(database, task)
    shown = shown_record(database, submission_id, installation.settings)
    return step, shown.model_dump(mode="json")


def _find(database: Database, task: TaskRun) -> Step:
    for step in submissions.load(database, task.submission_id).steps:
        if step.stage == task.stage:
            return step
    raise NonRetryableError(f"{task.stage} is no longer a step of {task.submission_id}. Redeploy it instead.")


def _save(installation: Installation, task: TaskRun, result: Any) -> Any:
    results.save(installation.database, task, result)
    return result
