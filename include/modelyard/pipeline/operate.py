"""What a run of `modelyard_operate` has to do."""

from dataclasses import dataclass

from modelyard.installation import Installation
from modelyard.lifecycle import restore, stopping
from modelyard.lifecycle.operations import request
from modelyard.lifecycle.requests import Action
from modelyard.measure.profiling import profiles
from modelyard.pipeline.claim import claim
from modelyard.submissions import submissions
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING, Status


@dataclass(frozen=True)
class Work:
    quantize: str | None = None
    deploy: bool = False
    profile: str | None = None
    score: bool = False
    clean_up: bool = False


def begin(installation: Installation, job: TaskRun, action: Action, *, recorded: bool) -> Work:
    """A `recorded` request is not made again: that could undo a later one, such as a cancellation."""
    submission_id = job.submission_id
    outcome = None if recorded else request(installation, action, submission_id, job.target)
    stored = submissions.load(installation.database, submission_id)
    if action == Action.ADD_TARGET:
        wanted = outcome is None or outcome.order is not None
        return Work(quantize=job.target, profile=job.target) if wanted else Work()
    if action != Action.REDEPLOY:
        return Work(clean_up=True)
    ours = stored.status == Status.PENDING and stored.run.dag_id == job.run.dag_id
    if not (ours or (stored.status in SERVING and restore.down(installation, stored))):
        return Work()
    claim(installation, job)
    # One that failed the first time has not been measured yet. One below the minimum must not slip back in.
    target, score = stored.targets[0], stored.family_friendly_score
    measured = (submission_id, target) in profiles.last_profiled(installation.database)
    cleared = score is not None and score >= (installation.settings.family_friendly.minimum or 0)
    return Work(target, deploy=True, profile=None if measured else target, score=not cleared)


def clean_up(installation: Installation, job: TaskRun) -> None:
    stopping.clean_up(installation, job.submission_id)
