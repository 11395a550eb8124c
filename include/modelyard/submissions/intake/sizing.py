"""Whether a model fits a pool, and on how many GPUs. Pure functions of the model's config and headers."""

from collections.abc import Mapping
from typing import Any

from modelyard.artifacts.references import Placement
from modelyard.errors import BadInput
from modelyard.platforms.pools import Pool
from modelyard.settings.schema import Settings
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.submissions import Pins
from quantizer.checkpoint.families import is_size
from quantizer.manifest import artifact_key
from quantizer.schemes import Scheme, schemes_of

GIB = 1 << 30
_USABLE_SHARE = 0.9  # What vLLM takes of a GPU by default.
_WORKSPACE = 2 * GIB  # Activations and the runtime, on each GPU.
_CPU_WORKSPACE = GIB


def _size(config: Mapping[str, Any], *keys: str) -> int | None:
    """Families that we only copy may hold anything under these keys, such as a list by layer."""
    return next((value for key in keys if is_size(value := config.get(key)) and value < 2**31), None)


def attention_heads(config: Mapping[str, Any]) -> int:
    return _size(config, "num_attention_heads", "n_head") or 1


def key_value_heads(config: Mapping[str, Any]) -> int:
    return _size(config, "num_key_value_heads") or attention_heads(config)


def cache_bytes_per_token(config: Mapping[str, Any]) -> int:
    """Keys and values of every layer, at two bytes each."""
    heads = attention_heads(config)
    width = _size(config, "head_dim") or (_size(config, "hidden_size", "n_embd") or 0) // heads
    layers = _size(config, "num_hidden_layers", "n_layer") or 0
    return 2 * 2 * layers * key_value_heads(config) * width


def longest_context(config: Mapping[str, Any]) -> int | None:
    return _size(config, "max_position_embeddings", "n_positions")


def scheme_for(quantization: str, pool: Pool) -> Scheme:
    return Scheme(pool.s0_scheme) if quantization == "s0" else schemes_of(quantization)[0]


def place(
    settings: Settings, pins: Pins, quantization: str, params: GenerationParams, target: str
) -> Placement:
    pool = settings.pool(target)
    scheme = scheme_for(quantization, pool)
    key = artifact_key(
        pins.revision,
        scheme,
        base_revision=pins.base_revision,
        calibration_sha256=pins.calibration_sha256,
        output_version=pins.output_version,
    )
    if (weight_bytes := pins.weight_bytes.get(scheme)) is None:
        raise BadInput(f"{pins.architecture} cannot be quantized to {scheme}, which {target} needs.")
    if pool.gpu_resource:
        gpu_count = _gpu_count(pins, weight_bytes + _cache_bytes(pins, params), pool, target)
        if scheme.spec.grouped == "all" and pins.row_groups % gpu_count:
            raise BadInput(
                f"As {quantization} the model needs {gpu_count} x {pool.gpu_name}, and vLLM cannot split its groups "
                f"of weights evenly among {gpu_count}. Choose s0, or a target with larger GPUs than {target}."
            )
    else:
        gpu_count = 0
        require_cpu_room(pins, params, pool.memory_gib * GIB, f"a node of {target}")
    return Placement(target, f"{settings.artifacts_url}/{key}", scheme.value, weight_bytes, gpu_count)


def _cache_bytes(pins: Pins, params: GenerationParams) -> int:
    """For one request, whose samples share the prompt."""
    return pins.cache_bytes_per_token * (params.max_input_tokens + params.best_of * params.max_output_tokens)


def _gpu_count(pins: Pins, needed: int, pool: Pool, target: str) -> int:
    room = pool.memory_gib * GIB * _USABLE_SHARE - _WORKSPACE
    counts = [n for n in (1, 2, 4, 8, 16) if n <= pool.max_gpus and _splits_evenly(pins, n)]
    for count in counts:
        if needed <= count * room:
            return count
    raise BadInput(
        f"The model does not fit {target}: its weights and one request need {needed / GIB:.1f} GiB, and "
        f"{counts[-1]} x {pool.gpu_name} have room for {max(0, counts[-1] * room) / GIB:.1f} GiB. "
        "Choose a smaller quantization, a shorter context or another target."
    )


def _splits_evenly(pins: Pins, gpus: int) -> bool:
    """Tensor parallelism splits the heads, and copies those of keys and values if they are too few."""
    fewer, more = sorted((pins.key_value_heads, gpus))
    return pins.attention_heads % gpus == 0 and more % fewer == 0


def require_cpu_room(pins: Pins, params: GenerationParams, memory_bytes: float, where: str) -> None:
    """Our CPU engine computes in 32 bits, whatever the artifact stores."""
    needed = 4 * pins.num_parameters + 2 * _cache_bytes(pins, params) + _CPU_WORKSPACE
    if needed > memory_bytes:
        raise BadInput(
            f"The model does not fit {where}: serving it on the CPU needs {needed / GIB:.1f} GiB of the "
            f"{memory_bytes / GIB:.1f} GiB there. Choose a smaller model, or a GPU target on Kubernetes."
        )
