"""Take a submission in."""

import psutil

from modelyard.errors import BadInput
from modelyard.installation import Installation
from modelyard.measure.safety.conversations import load_conversations
from modelyard.platforms.kubernetes import images
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.intake import sizing
from modelyard.submissions.intake.admission import admit
from modelyard.submissions.intake.pinning import pin
from modelyard.submissions.schema import Submission
from modelyard.submissions.shapes import Shape, TargetShape


def take_in(installation: Installation, given: Submission, intake_key: str) -> str:
    """Return the new submission's id. A repeat with the same key returns the same id and looks nothing up."""
    with installation.database.read() as connection:
        if known := submissions.find_by_intake_key(connection, intake_key):
            return known
    settings = installation.settings
    submission = admit(given, settings)
    if settings.platform == "kubernetes":
        _require_what_pods_need(settings, submission.targets)
    pins = pin(installation, submission)
    params = submission.generation_params
    placements = [
        sizing.place(settings, pins, submission.quantization, params, target) for target in submission.targets
    ]
    if settings.platform == "local":
        sizing.require_cpu_room(pins, params, psutil.virtual_memory().total, "this machine")
        # Now rather than after the deployment. In a cluster the file may be on the workers alone.
        load_conversations(settings.family_friendly.conversations)
    shape = Shape(
        platform=settings.platform,
        quantization=submission.quantization,
        targets=tuple(
            TargetShape(name=name, airflow_pool=settings.airflow_pool(name)) for name in submission.targets
        ),
        profile_in_pod=settings.platform == "kubernetes" and settings.kubernetes.profile_in_pod,
    )
    return submissions.register(installation.database, intake_key, submission, pins, shape, placements)


def _require_what_pods_need(settings: Settings, targets: list[str]) -> None:
    """Not part of `admit`, so that `validate` and `render` work before a site is set up."""
    if not settings.artifacts_url.startswith("s3://"):
        raise BadInput(
            f"Pods cannot write to {settings.artifacts_url}. Set artifacts_url to an s3:// prefix."
        )
    for target in targets:
        images.quantizer_image(settings.kubernetes, settings.pool(target))
        images.serving_image(settings.kubernetes, settings.pool(target))
    if settings.kubernetes.profile_in_pod:
        images.profiler_image(settings.kubernetes)
