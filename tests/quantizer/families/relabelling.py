"""Finding the text-only family under whose name transformers loads a language model's experts one by one."""

import difflib

from quantizer.errors import BadInput
from quantizer.families.definition import decoder_of
from quantizer.families.describe import meta_model
from quantizer.families.family import Family
from tests.quantizer.families.samples import tiny_config


def relabelled_definition(family, text_type):
    """Built from JSON, as `from_pretrained` would."""
    config = tiny_config(family).to_dict()
    return meta_model(config | {"text_config": config["text_config"] | {"model_type": text_type}}, family)


def text_type_for(family, entries):
    """Of the families with the very tensors of its language model, the one with the nearest name."""
    own = Family(**entries[family])
    if own.fused or not any(map(own.is_routed_expert, own.kept)):
        return None
    alike = [
        name
        for name, entry in entries.items()
        if "fused" in entry and {*own.linear, *own.kept} <= {*entry["linear"], *entry["kept"]}
    ]
    nearest_first = difflib.get_close_matches(family, alike, n=len(entries), cutoff=0)
    return next((name for name in nearest_first if _can_take_the_name(family, name)), None)


def _can_take_the_name(family, text_type):
    if not (text := getattr(tiny_config(family), "text_config", None)):
        return False
    try:
        relabelled = relabelled_definition(family, text_type)
        alone = meta_model(text.to_dict() | {"model_type": text_type}, text_type)
    except BadInput:
        return False
    # Some parents choose their language model's class by that name, and would compute something else.
    return type(relabelled.config.text_config) is type(text) and _shapes(relabelled) == _shapes(alone)


def _shapes(model):
    return {name: tensor.shape for name, tensor in decoder_of(model).state_dict().items()}
