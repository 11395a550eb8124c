"""Giving a language model's layers their published names, where `save_pretrained` writes others."""

from dataclasses import replace
from typing import Any

from quantizer.checkpoint.weights import Weight
from quantizer.families.table import listed_family


def with_published_stacks(config: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Weight] | None:
    """None if nothing has to be renamed."""
    if not (family := listed_family(config)) or not family.misnamed_stacks:
        return None
    names = {family.published_name(name): weight for name, weight in weights.items()}
    if names.keys() == weights.keys() or len(names) < len(weights):
        return None
    return {name: replace(weight, name=name) for name, weight in names.items()}
