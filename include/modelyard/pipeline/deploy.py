"""From an artifact to a deployed submission: render, deploy, stress check, deployed."""

from collections.abc import Sequence
from typing import Any

from modelyard.chat.opening import build_chat
from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.measure.stress import stress_rounds
from modelyard.measure.stress.check import stress_check as run_rounds
from modelyard.pipeline import services
from modelyard.pipeline.claim import claim
from modelyard.pipeline.gpus import require_gpus
from modelyard.pipeline.scorers import claim_scorer
from modelyard.platforms.interface import ServiceSpec, ServiceStatus
from modelyard.services import scorers
from modelyard.submissions import submissions
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING, Status, change_status
from modelyard.submissions.submissions import Scorer, StoredSubmission


def render(installation: Installation, job: TaskRun) -> dict[str, Any]:
    spec = services.live_spec(installation, claim(installation, job))
    return {
        "service_name": spec.name,
        "target": spec.target,
        "context_length": spec.context_length,
        "gpu_count": spec.gpu_count,
    }


def deploy(installation: Installation, job: TaskRun) -> list[str]:
    """Start the model and its reward model, and return their services' names."""
    wanted = specs(installation, _admitted(installation, job), job)
    for spec in wanted:
        installation.serving.create(spec)
    return [spec.name for spec in wanted]


def stress_check(installation: Installation, job: TaskRun) -> dict[str, Any]:
    stored = _serve(installation, job)
    rounds = run_rounds(
        build_chat(installation, stored),
        installation.settings.serving_pool(stored.targets[0]).stress,
        lambda result: stress_rounds.add_round(installation.database, job, result.model_dump(mode="json")),
    )
    return rounds[-1].model_dump(mode="json")


def deployed(installation: Installation, job: TaskRun) -> dict[str, Any]:
    stored = _serve(installation, job)
    if not stress_rounds.has_passed(installation.database, job):
        raise NonRetryableError(f"{job.submission_id} has not passed its stress check. Clear stress_check.")
    status = change_status(
        installation.database,
        job.submission_id,
        Status.DEPLOYED,
        "Passed the stress check.",
        only_from=[Status.PENDING],
    )
    if status not in SERVING:
        raise NonRetryableError(f"{job.submission_id} became {status} while it was being deployed.")
    return {"status": status.value, "endpoint": stored.endpoint}


def specs(installation: Installation, stored: StoredSubmission, job: TaskRun) -> list[ServiceSpec]:
    """The model's service, and then its reward model's."""
    live = services.live_spec(installation, stored)
    if isinstance(reward := stored.pins.reward, Scorer):
        return [
            live,
            claim_scorer(
                installation, job, "reward", reward, "classify", installation.settings.reward_target
            ),
        ]
    return [live]


def note_endpoints(
    installation: Installation, stored: StoredSubmission, ready: Sequence[ServiceStatus]
) -> None:
    live, *rewards = ready
    for reward in map(services.endpoint_of, rewards):
        scorers.set_url(installation.database, reward.model, reward.url)
    url = services.endpoint_of(live).url
    submissions.update(installation.database, stored.submission_id, endpoint=url, gpu_counts=live.gpu_counts)


def _admitted(installation: Installation, job: TaskRun) -> StoredSubmission:
    stored = claim(installation, job)
    require_gpus(installation, stored.submission_id)
    return stored


def _serve(installation: Installation, job: TaskRun) -> StoredSubmission:
    stored = _admitted(installation, job)
    note_endpoints(
        installation, stored, services.start_and_wait(installation, specs(installation, stored, job))
    )
    return submissions.load(installation.database, job.submission_id)
