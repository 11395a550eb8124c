"""Merging a LoRA adapter, as PEFT saves it, into its base's weights."""

import dataclasses
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Merge, Weight
from quantizer.errors import BadInput
from quantizer.floats import Floats, to_float32

REMEDY = "Merge it with PEFT's `merge_and_unload` and name the result."
FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?")
# Each of these changes what the two matrices mean, or needs a base other than the published one.
UNSUPPORTED_OPTIONS = (
    *("layer_replication", "target_parameters", "alora_invocation_tokens"),
    *("use_qalora", "use_bdlora", "arrow_config"),
)
BASE_CHANGING_STARTS = ("pissa", "olora", "corda", "loftq", "lora_ga")


@dataclass(frozen=True)
class Lora:
    down: Weight
    up: Weight
    magnitude: Weight | None  # DoRA gives each row a learned length.
    scale: float
    transposed: bool

    def merger(self) -> Merge:
        left, right = _floats(self.up) * np.float32(self.scale), _floats(self.down)
        if self.transposed:
            left, right = right.T, left.T
        lengths = _floats(self.magnitude).reshape(-1, 1) if self.magnitude else None

        def merge(values: Floats, rows: slice) -> Floats:
            values += left[rows] @ right
            if lengths is not None:
                values *= lengths[rows] / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)
            return values

        return merge


def base_of(adapter: Repo) -> str:
    config = adapter.config
    if config.get("peft_type") != "LORA":
        raise BadInput(f"{adapter.source} is a {config.get('peft_type')} adapter, not LoRA. {REMEDY}")
    if config.get("task_type") not in (None, "CAUSAL_LM"):
        raise BadInput(
            f"{adapter.source} is an adapter for {config['task_type']}. Name a causal language model."
        )
    unsupported = [option for option in UNSUPPORTED_OPTIONS if config.get(option)]
    if str(config.get("init_lora_weights")).startswith(BASE_CHANGING_STARTS):
        unsupported.append(f"init_lora_weights={config['init_lora_weights']}")
    if unsupported:
        raise BadInput(f"{adapter.source} uses {unsupported[0]}, which cannot be merged here. {REMEDY}")
    base = config.get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise BadInput(f"{adapter.source} names no base. Set base_model_name_or_path in adapter_config.json.")
    return base


def merged(base: dict[str, Weight], adapter: Repo) -> dict[str, Weight]:
    """`base` with the adapter's whole tensors in place of its own, and the adapter's factors attached."""
    weights = dict(base)
    factors: dict[str, dict[str, Weight]] = defaultdict(dict)
    for stored in adapter.read_tensors().values():
        name = re.sub(r"^base_model\.model\.|\.base_layer(?=\.)|\.modules_to_save(?=\.)", "", stored.name)
        if factor := FACTOR.fullmatch(name):
            factors[factor["module"]][factor["part"]] = Weight.of(adapter, stored)
        elif name in weights and stored.shape[1:] == weights[name].shape[1:]:
            weights[name] = Weight.of(adapter, stored, name)
        else:
            raise BadInput(f"{adapter.source} has {stored.name}, which fits nothing in its base. {REMEDY}")
    for module, parts in factors.items():
        weight = weights.get(f"{module}.weight")
        lora = _lora(module, parts, adapter.config)
        if not weight or not lora or not _fits(lora, weight):
            raise BadInput(
                f"The factors of {module} in {adapter.source} do not fit its base. "
                "Check base_model_name_or_path and lora_alpha in adapter_config.json."
            )
        weights[weight.name] = dataclasses.replace(weight, update=lora)
    return weights


def _lora(module: str, parts: dict[str, Weight], config: dict[str, Any]) -> Lora | None:
    embedding = "embedding_A" in parts
    down, up = (parts.get(f"embedding_{side}" if embedding else side) for side in "AB")
    try:
        patterns = (config.get("alpha_pattern") or {}).items()
        alphas = [alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module)]
    except (AttributeError, re.error):
        return None
    alpha = alphas[0] if alphas else config.get("lora_alpha")
    if not down or not up or not down.count or not down.shape or not isinstance(alpha, int | float):
        return None
    if not abs(alpha) < 1e30:  # Also refuses NaN.
        return None
    rank = down.shape[0]
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return Lora(
        down, up, parts.get("magnitude_vector"), scale, embedding or bool(config.get("fan_in_fan_out"))
    )


def _fits(lora: Lora, weight: Weight) -> bool:
    if any(len(matrix.shape) != 2 or matrix.dtype not in FLOATS for matrix in (lora.up, lora.down, weight)):
        return False
    if lora.magnitude and (lora.transposed or lora.magnitude.count != weight.shape[0]):
        return False
    rows, columns = weight.shape[::-1] if lora.transposed else weight.shape
    return lora.up.shape == (rows, lora.down.shape[0]) and lora.down.shape[1] == columns


def _floats(weight: Weight) -> Floats:
    return to_float32(weight.read(), weight.dtype)
