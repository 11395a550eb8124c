"""Take a submission in."""

from modelyard.installation import Installation
from modelyard.lifecycle.gpu_queue import require_within_cap
from modelyard.submissions import submissions
from modelyard.submissions.blend import Blend
from modelyard.submissions.intake import idempotency, sizing
from modelyard.submissions.intake.admission import admit
from modelyard.submissions.intake.blending import take_in_blend
from modelyard.submissions.intake.pinning import pin
from modelyard.submissions.intake.scorers import require_room_for_classifier
from modelyard.submissions.schema import Submission
from modelyard.submissions.shapes import Shape


def take_in(
    installation: Installation, given: Submission | Blend, intake_key: str, *, by_weights: bool = False
) -> str:
    """Return the new submission's id. A repeat with the same key returns the same id and looks nothing up.

    With `by_weights`, a repeat looks the weights up, and is a new submission if they have changed.
    """
    if known := submissions.find_by_intake_key(installation.database, intake_key):
        return known
    if isinstance(given, Blend):
        return take_in_blend(installation.database, installation.settings, given, intake_key)
    settings, platform = installation.settings, installation.platform
    # Not part of `admit`, so that `validate` and `render` work before an installation is set up.
    platform.check_settings(given.targets or settings.default_targets)
    submission = admit(given, settings)
    submission, pins = pin(
        settings, installation.connections, submission, asked_to_share=given.serving == "shared"
    )
    params = submission.generation_params
    placements = [
        sizing.place(settings, pins, submission.quantization, params, target) for target in submission.targets
    ]
    platform.check_model(pins, params, submission.replicas or 1)
    require_within_cap(settings, placements[0], pins, submission.replicas)
    require_room_for_classifier(settings, installation.connections)
    shape = Shape.of(settings, submission.quantization, submission.targets)
    if by_weights:
        intake_key = idempotency.for_weights(intake_key, pins)
    return submissions.register(installation.database, intake_key, submission, pins, shape, placements)
