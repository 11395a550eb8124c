"""Whether a checkpoint's config and weights make one whole model, as far as that can be told without torch."""

from typing import Any

from quantizer.checkpoint import families, wrappers
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput

PER_LAYER_KEYS = ("layer_types", "mlp_layer_types")


def require_whole(config: dict[str, Any], weights: dict[str, Weight], source: str) -> None:
    for name, weight in weights.items():
        packed = name.endswith((".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv"))
        if packed or (families.LINEAR.fullmatch(name) and weight.dtype not in (*FLOATS, "F64")):
            raise families.AlreadyQuantized(source, f"{name} is {weight.dtype}")
    if not weights:
        raise BadInput(f"The weight files of {source} hold no tensors. Save the model again.")
    wrappers.require_gathered(weights.values())
    _require_entry_for_each_layer(config, source)
    shapes = {name: weight.shape for name, weight in weights.items()}
    if config.get("model_type") in families.FULLY_CHECKED:
        _require_every_tensor(config, weights, source)
        problem = families.contradiction(config, shapes)
    else:
        problem = families.miscount(config, shapes)
    if problem:
        raise BadInput(
            f"config.json in {source} does not fit its weights: {problem}. Use the one saved with them."
        )


def _require_every_tensor(config: dict[str, Any], weights: dict[str, Weight], source: str) -> None:
    if problem := families.impossible_size(config):
        raise BadInput(f"config.json in {source} is damaged: {problem}. Make it a whole number above 0.")
    if absent := families.missing_tensor(config, weights):
        raise BadInput(
            f"{source} lacks {absent}, which its config.json calls for. Save the whole model again."
        )


def _require_entry_for_each_layer(config: dict[str, Any], source: str) -> None:
    """Pruning or stacking layers, as mergekit does, leaves these lists as long as they were."""
    text = families.text_config(config)
    for key in PER_LAYER_KEYS:
        entries, layers = text.get(key), text.get("num_hidden_layers")
        if isinstance(entries, list) and families.is_size(layers) and len(entries) != layers:
            raise BadInput(
                f"config.json in {source} has {len(entries)} {key} for {layers} layers, so nothing can load "
                f"it. Give {key} one entry for each layer."
            )
