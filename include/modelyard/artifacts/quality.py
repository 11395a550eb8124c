"""Whether quantizing has damaged a model. docs/benchmarks.md has the measurements behind the limits."""

import itertools
import math
from collections.abc import Sequence

from modelyard.errors import NonRetryableError
from modelyard.settings.schema import QualitySettings
from quantizer.manifest import Manifest

# The first and the last layer change the state most, so even a sound artifact adds more error there.
_OUTER_LAYER_LIMIT = 0.5
# The first layer's error shows how sensitive the model is. Any layer may add a little more than that.
_TIMES_FIRST_LAYER = 1.25


def require_quality(settings: QualitySettings, manifest: Manifest) -> None:
    limit = settings.limit(manifest.scheme)
    if not settings.check or manifest.check is None or limit is None:
        return
    kl = manifest.check["kl"]
    if kl is None or not kl <= limit:
        remedy = (
            "Add calibration text or use s0" if manifest.scheme.spec.calibrated else "Use quantization none"
        )
        raise NonRetryableError(
            f"Quantizing damaged the model: its KL from the original is {kl if kl is None else f'{kl:.3g}'}, "
            f"above the limit of {limit:g}. {remedy}, or raise quality.max_kl.{manifest.scheme}."
        )
    _require_no_jump([layer["error"] for layer in manifest.check.get("layers", ())], settings.max_layer_error)


def _require_no_jump(errors: Sequence[float], least_limit: float) -> None:
    """One ruined matrix can cost less KL than sound 4-bit rounding, but it puts its error in one layer."""
    for layer, (before, after) in enumerate(itertools.pairwise([0.0, *errors])):
        added = math.sqrt(max(after**2 - before**2, 0))  # Independent errors add as squares.
        is_outer = layer in (0, len(errors) - 1)
        limit = max(least_limit, _OUTER_LAYER_LIMIT if is_outer else _TIMES_FIRST_LAYER * errors[0])
        if not added <= limit:
            raise NonRetryableError(
                f"Quantizing damaged the model: layer {layer} adds an error of {added:.2f}, above the limit of "
                f"{limit:.2f}, as a ruined matrix does. Use another quantization, or raise quality.max_layer_error."
            )
