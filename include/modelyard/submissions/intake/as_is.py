"""Whether a target serves a source that is quantized already as it is, or gets it quantized again."""

from modelyard.settings.schema import Settings
from modelyard.submissions.submissions import Pins
from quantizer.schemes import schemes_of


def why_not_as_is(settings: Settings, pins: Pins, quantization: str, target: str) -> str | None:
    """For a quantized source. None if nothing but the number of GPUs can stand in the way."""
    source, pool = pins.source_quantization, settings.pool(target)
    assert source
    if pins.base_revision or pins.calibration_sha256:
        return "its weights have to change"
    if source.bits > max(scheme.spec.bits for scheme in schemes_of(quantization)):
        return f"it has more bits than {quantization}"
    if settings.platform == "local" or not pool.gpu_resource:
        return "it would run in our CPU engine, which reads only our own formats"
    if not source.servable:
        return "vLLM has no kernel for this variant"
    if source.format not in pool.serves_as_is:
        return f"pools.{target}.serves_as_is does not list it"
    return None
