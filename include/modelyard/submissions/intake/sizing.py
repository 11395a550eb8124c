"""Whether a model fits a pool, and on how many GPUs. Pure functions of what intake pinned."""

import math
from dataclasses import replace
from functools import partial

from modelyard.artifacts.references import Placement
from modelyard.errors import BadInput
from modelyard.platforms.interface import AdapterRoom
from modelyard.platforms.pools import Pool
from modelyard.settings.schema import Settings
from modelyard.submissions.intake.as_is import why_not_as_is
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.submissions import Pins
from quantizer.manifest import adapter_key, artifact_key
from quantizer.schemes import Scheme, schemes_of

GIB = 1 << 30
_USABLE_SHARE = 0.9  # What vLLM takes of a GPU by default.
_WORKSPACE = 2 * GIB  # Activations and the runtime, on each GPU.
_CPU_WORKSPACE = GIB
_TORCH_WORKSPACE = GIB
_ADAPTERS_SHARE = 0.25  # Of the memory that is left beside one request. More requests need the rest.
_PREFILL_TOKENS = 8192  # The most that vLLM reads in one step by default, which a sliding window holds too.


def scheme_for(quantization: str, pool: Pool) -> Scheme:
    return Scheme(pool.s0_scheme) if quantization == "s0" else schemes_of(quantization)[0]


def place(
    settings: Settings, pins: Pins, quantization: str, params: GenerationParams, target: str
) -> Placement:
    scheme = scheme_for(quantization, settings.pool(target))
    if source := pins.source_quantization:
        if not (obstacle := why_not_as_is(settings, pins, quantization, target)):
            copy = _place(settings, pins, Scheme.NONE, params, target)
            if source.row_groups % copy.gpu_count == 0:
                return copy
            obstacle = f"vLLM cannot split its groups of weights evenly among {copy.gpu_count} GPUs"
        if scheme == Scheme.NONE and not pins.base_revision:
            raise BadInput(
                f"quantization: {target} cannot serve this {source.format} model as it is: {obstacle}. "
                "Choose s0 or q4, to have it decoded and quantized again."
            )
    return _place(settings, pins, scheme, params, target)


def _place(
    settings: Settings, pins: Pins, scheme: Scheme, params: GenerationParams, target: str
) -> Placement:
    pool, quantization = settings.pool(target), scheme.spec.quantization
    if pins.sharing and (obstacle := pins.sharing.obstacles.get(scheme)):
        raise BadInput(
            f"This adapter cannot be shared on {target}, since {obstacle}. Submit it as dedicated."
        )
    if (weight_bytes := pins.weight_bytes.get(scheme)) is None:
        raise BadInput(f"{pins.architecture} cannot be quantized to {scheme}, which {target} needs.")
    room = _room_for_one(settings, pins, scheme)
    if pool.gpu_resource:
        gpu_count = _gpu_count(pins, weight_bytes + room.slot_bytes, params, pool, target)
        spare = gpu_count * usable_bytes(pool) - weight_bytes - _cache_bytes(pins, params, gpu_count)
        if scheme.spec.grouped == "all" and pins.row_groups % gpu_count:
            raise BadInput(
                f"As {quantization} the model needs {gpu_count} x {pool.gpu_name}, and vLLM cannot split its groups "
                f"of weights evenly among {gpu_count}. Choose s0, or a target with larger GPUs than {target}."
            )
        _require_room_to_quantize(settings, pins, scheme, target)
    else:
        gpu_count = 0
        require_cpu_room(pins, params, pool.memory_gib * GIB, f"a node of {target}")
        spare = (pool.memory_gib * GIB - _cpu_bytes(pins, params)) / 2  # Adapters too take 32 bits there.
    if room.slots:
        fitting = int(spare * _ADAPTERS_SHARE // room.slot_bytes)
        room = replace(room, slots=max(1, min(settings.sharing.max_adapters, fitting)))
    uri, base_uri = (key and f"{settings.artifacts_url}/{key}" for key in _keys(pins, scheme))
    assert uri
    return Placement(
        target, uri, scheme.value, weight_bytes, gpu_count, base_uri, room if pins.sharing else None
    )


def _require_room_to_quantize(settings: Settings, pins: Pins, scheme: Scheme, target: str) -> None:
    """The quantizer has one GPU, however many will serve."""
    pool = settings.pool(target)
    is_checked = settings.quality.check and settings.quality.limit(scheme) is not None
    for step, runs, size, remedy in (
        ("Calibration", scheme.spec.calibrated, pins.calibration_bytes, "use less calibration text or none"),
        ("The quality check", is_checked, pins.check_bytes, "turn quality.check off"),
    ):
        if runs and (needed := (size + _TORCH_WORKSPACE) / GIB) > pool.memory_gib:
            raise BadInput(
                f"{step} does not fit {target}: it needs about {needed:.1f} GiB on one {pool.gpu_name}, which has "
                f"{pool.memory_gib:g}. Choose a target with larger GPUs, or {remedy}."
            )


def _keys(pins: Pins, scheme: Scheme) -> tuple[str, str | None]:
    """Of its artifact, and of a shared adapter's base, which has the key that it would have by itself."""
    key = partial(artifact_key, scheme=scheme, calibration_sha256=pins.calibration_sha256)
    if pins.sharing and pins.base_revision:
        base = key(pins.base_revision, output_version=pins.sharing.base_output_version)
        return adapter_key(pins.revision, base, pins.output_version), base
    return key(pins.revision, base_revision=pins.base_revision, output_version=pins.output_version), None


def _room_for_one(settings: Settings, pins: Pins, scheme: Scheme) -> AdapterRoom:
    """Also for full weights, since their adapters may follow."""
    if not (pins.sharing and scheme in pins.sharing.schemes_with_adapters):
        return AdapterRoom()
    from quantizer.adapters.sharing import slot_rank  # It brings numpy.

    rank = slot_rank(max(pins.sharing.rank, settings.sharing.min_rank))
    return AdapterRoom(1, rank, rank * pins.sharing.bytes_per_rank)


def usable_bytes(pool: Pool) -> float:
    return pool.memory_gib * GIB * _USABLE_SHARE - _WORKSPACE


def _tokens(params: GenerationParams) -> int:
    """Of one request, whose samples share the prompt."""
    return params.max_input_tokens + params.best_of * params.max_output_tokens


def _cache_bytes(pins: Pins, params: GenerationParams, gpus: int) -> int:
    """GPUs that outnumber the heads of keys and values hold copies of them."""
    tokens = _tokens(params)
    dropped = max(0, tokens - params.best_of * pins.window_tokens - _PREFILL_TOKENS)
    attention = pins.cache_bytes_per_token * tokens - pins.windowed_bytes_per_token * dropped
    return attention * max(1, gpus // pins.key_value_heads) + pins.state_bytes * params.best_of


def _gpu_count(pins: Pins, weight_bytes: int, params: GenerationParams, pool: Pool, target: str) -> int:
    room = usable_bytes(pool)
    counts = [n for n in (1, 2, 4, 8, 16) if n <= pool.max_gpus and _splits_evenly(pins, n)]
    for count in counts:
        needed = weight_bytes + _cache_bytes(pins, params, count)
        if needed <= count * room:
            return count
    uneven = "vLLM cannot split it evenly among more. " if 2 * counts[-1] <= min(pool.max_gpus, 16) else ""
    raise BadInput(
        f"The model does not fit {target}: its weights and one request need {needed / GIB:.1f} GiB, and "
        f"{counts[-1]} x {pool.gpu_name} have room for {max(0, counts[-1] * room) / GIB:.1f} GiB. "
        f"{uneven}Choose a smaller quantization, a shorter context or another target."
    )


def _splits_evenly(pins: Pins, gpus: int) -> bool:
    """Tensor parallelism splits the heads and widths, and copies the heads of keys and values if they are too few."""
    fewer, more = sorted((pins.key_value_heads, gpus))
    has_experts_for_all = gpus <= (pins.experts or gpus)
    return (
        math.gcd(pins.attention_heads, pins.divided_sizes) % gpus == 0
        and more % fewer == 0
        and has_experts_for_all
    )


def _cpu_bytes(pins: Pins, params: GenerationParams) -> int:
    """Our CPU engine computes in 32 bits, whatever the artifact stores."""
    cache = 2 * pins.cache_bytes_per_token * _tokens(params) + pins.state_bytes * params.best_of
    return 4 * pins.num_parameters + cache + _CPU_WORKSPACE


def require_cpu_room(pins: Pins, params: GenerationParams, memory_bytes: float, where: str) -> None:
    if (needed := _cpu_bytes(pins, params)) > memory_bytes:
        raise BadInput(
            f"The model does not fit {where}: serving it on the CPU needs {needed / GIB:.1f} GiB of the "
            f"{memory_bytes / GIB:.1f} GiB there. Choose a smaller model, or a GPU target on Kubernetes."
        )
