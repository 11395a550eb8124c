"""Whether a checkpoint's config and weights make one whole model, as far as that can be told without torch."""

import itertools
from collections.abc import Iterator
from typing import Any

from quantizer.checkpoint import families, wrappers
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.families.expected import Doubt, Shapes, doubts, text_values
from quantizer.families.table import listed_family

PER_LAYER_KEYS = ("layer_types", "mlp_layer_types")


def require_whole(config: dict[str, Any], weights: dict[str, Weight], source: str) -> None:
    for name, weight in weights.items():
        packed = name.endswith((".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv"))
        if packed or (families.LINEAR.fullmatch(name) and weight.dtype not in (*FLOATS, "F64")):
            raise families.AlreadyQuantized(source, f"{name} is {weight.dtype}")
    if not weights:
        raise BadInput(f"The weight files of {source} hold no tensors. Save the model again.")
    wrappers.require_gathered(weights.values())
    if config.get("model_type") in families.LLAMA_LIKE and (problem := families.impossible_size(config)):
        raise BadInput(f"config.json in {source} is damaged: {problem}. Make it a whole number above 0.")
    _require_entry_for_each_layer(config, source)
    _require_fit(config, {name: weight.shape for name, weight in weights.items()}, source)


def _require_fit(config: dict[str, Any], shapes: Shapes, source: str) -> None:
    found = itertools.chain(_miscounts(config, shapes), doubts(config, shapes))
    if not (doubt := next((each for each in found if each.is_certain), None)):
        return
    if doubt.missing:
        raise BadInput(
            f"{source} lacks {doubt.missing}, which its config.json calls for. Save the whole model again."
        )
    raise BadInput(
        f"config.json in {source} does not fit its weights: {doubt.misfit}. Use the one saved with them."
    )


def _miscounts(config: dict[str, Any], shapes: Shapes) -> Iterator[Doubt]:
    """Of the layers and the tokens."""
    family, values = listed_family(config), text_values(config)
    for key, found in family.sizes_in(shapes).items() if family else ():
        if families.is_size(stated := values.get(key)) and stated != found:
            explanation = families.MORE_LAYERS if found > stated else families.FEWER_LAYERS
            is_explained = key == "num_hidden_layers" and any(map(explanation.search, values))
            yield Doubt(not is_explained, misfit=f"{key} is {stated}, but they have {found}")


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
