"""Reward models and safety classifiers, as services that submissions share."""

from typing import Literal

from modelyard.installation import Installation
from modelyard.platforms.interface import Owner, Role, ServiceSpec
from modelyard.services import scorers
from modelyard.services.scorers import Purpose
from modelyard.submissions.ids import temporary_name
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Scorer


def claim_scorer(
    installation: Installation,
    job: TaskRun,
    purpose: Purpose,
    scorer: Scorer,
    task: Literal["generate", "classify"],
    target: str | None,
) -> ServiceSpec:
    """Note that the submission needs this scorer, and describe its service."""
    target = installation.settings.scorer_target(target)
    name = temporary_name("scorer", scorer.model, scorer.revision or "", task, target)
    scorers.claim(installation.database, job, purpose, name)
    return ServiceSpec(
        name=name,
        role=Role.SCORER,
        owner=Owner(installation.id),
        target=target,
        model=scorer.model,
        revision=scorer.revision,
        task=task,
        context_length=scorer.context_length,
        num_parameters=scorer.num_parameters,
        weight_bytes=scorer.weight_bytes,
        gpu_count=1 if installation.settings.pool(target).gpu_resource else 0,
    )


def release_scorers(installation: Installation, submission_id: str, *purposes: Purpose) -> None:
    for purpose in purposes:
        scorers.drop(installation.database, submission_id, purpose)
    delete_unused_scorers(installation)


def delete_unused_scorers(installation: Installation) -> list[str]:
    names = [service.name for service in installation.serving.list() if service.role == Role.SCORER]
    return scorers.delete_unused(installation.database, names, installation.serving.delete) if names else []
