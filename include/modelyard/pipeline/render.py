"""Describe the service that will serve the submission."""

from typing import Any

from modelyard.artifacts import references
from modelyard.artifacts.files import require_manifest
from modelyard.artifacts.quality import require_quality
from modelyard.artifacts.references import Placement
from modelyard.installation import Installation
from modelyard.lifecycle import gpu_queue, protections
from modelyard.platforms.interface import Owner, Role, ServiceSpec
from modelyard.services.specs import model_spec, shared_spec
from modelyard.submissions import submissions
from modelyard.submissions.ownership import claim
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING
from modelyard.submissions.submissions import StoredModel


def render(installation: Installation, task: TaskRun) -> dict[str, Any]:
    claim(installation.database, task, installation.settings.steps)
    spec = live_spec(installation, submissions.load_model(installation.database, task.submission_id))
    return {
        "service_name": spec.name,
        "target": spec.target,
        "context_length": spec.context_length,
        "gpu_count": spec.gpu_count,
    }


def live_spec(installation: Installation, stored: StoredModel) -> ServiceSpec:
    """Which service a shared submission joins is final only once it has its GPUs."""
    placement = require_servable(installation, stored, stored.targets[0])
    owner = Owner(installation.id, stored.submission_id)
    own = model_spec(stored.service_name, Role.LIVE, owner, stored.pins, stored.generation_params, placement)
    shared = gpu_queue.shared_service(installation.database, stored.submission_id, installation.settings)
    return shared_spec(shared, own) if shared else own


def require_servable(installation: Installation, stored: StoredModel, target: str) -> Placement:
    """Every task that starts a service asks, so that none that is cleared alone serves a damaged artifact.

    An artifact that is already in use is exempt, or a stricter gate would stop production at its next restart.
    """
    database = installation.database
    placement = references.placement(database, stored.submission_id, target)
    manifest = require_manifest(installation.connections, placement.uri)
    in_use = stored.status in SERVING or protections.is_protected(database, stored.submission_id)
    if not (in_use and target == stored.targets[0]):
        require_quality(installation.settings.quality, manifest)
    return placement
