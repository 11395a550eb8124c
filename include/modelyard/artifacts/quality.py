"""Whether quantizing has damaged a model."""

from modelyard.errors import NonRetryableError
from modelyard.settings.schema import QualitySettings
from quantizer.manifest import Manifest


def require_quality(settings: QualitySettings, manifest: Manifest) -> None:
    limit = settings.limit(manifest.scheme)
    if not settings.check or manifest.check is None or limit is None:
        return
    kl = manifest.check["kl"]
    if kl is None or not kl <= limit:
        remedy = "Add calibration text or use s0" if manifest.scheme == "w4a16" else "Use quantization none"
        raise NonRetryableError(
            f"Quantizing damaged the model: its KL from the original is {kl if kl is None else f'{kl:.3g}'}, "
            f"above the limit of {limit:g}. {remedy}, or raise quality.max_kl.{manifest.scheme}."
        )
