"""What to run for a submission's model, for its profiler and for a scorer."""

from typing import Literal

from modelyard.artifacts.references import Placement
from modelyard.platforms.interface import Owner, Role, ServiceSpec
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.submissions import Pins, Run, Scorer


def model_spec(
    name: str, role: Role, owner: Owner, pins: Pins, params: GenerationParams, placement: Placement
) -> ServiceSpec:
    return ServiceSpec(
        name=name,
        role=role,
        owner=owner,
        target=placement.target,
        model=placement.uri,
        context_length=params.context_length,
        num_parameters=pins.num_parameters,
        weight_bytes=placement.weight_bytes,
        gpu_count=placement.gpu_count,
        has_tower=pins.has_tower,
    )


def profiler_name(submission_id: str, target: str, run: Run) -> str:
    return ids.temporary_name("profiler", submission_id, target, run.dag_id, run.run_id)


def scorer_spec(
    settings: Settings,
    installation_id: str,
    scorer: Scorer,
    task: Literal["generate", "classify"],
    target: str | None,
) -> ServiceSpec:
    """Submissions that name the same reward model or classifier get the same name, and so share it."""
    target = settings.scorer_target(target)
    return ServiceSpec(
        name=ids.temporary_name("scorer", scorer.model, scorer.revision or "", task, target),
        role=Role.SCORER,
        owner=Owner(installation_id),
        target=target,
        model=scorer.model,
        revision=scorer.revision,
        task=task,
        context_length=scorer.context_length,
        num_parameters=scorer.num_parameters,
        weight_bytes=scorer.weight_bytes,
        gpu_count=1 if settings.pool(target).gpu_resource else 0,
    )
