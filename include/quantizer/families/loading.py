"""What transformers' loader does with a compressed-tensors checkpoint of a model."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from transformers.core_model_loading import WeightConverter, WeightRenaming, apply_renamings

from quantizer.families.definition import Source
from quantizer.families.family import place_of

_REARRANGEMENTS = ("Chunk", "Split", "Concatenate", "Interleave")


def scales_follow(transforms: list[Any], source: Source) -> bool:
    """Whether a scale for each row, stored beside the weight, ends up in the same layer and row."""
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    return all(_renames_scale(name, renamings) for name in source.stored) and all(
        type(step).__name__ in _REARRANGEMENTS and step.dim == 0
        for step in (source.converter.operations if source.converter else ())
    )


def _renames_scale(stored: str, renamings: list[WeightRenaming]) -> bool:
    scale = apply_renamings(f"{stored}_scale", renamings)
    return stored.endswith(".weight") and scale.startswith(apply_renamings(stored, renamings))


def joined(rearranged: Iterable[Source]) -> Iterator[tuple[str, list[str]]]:
    """Each part that is the rows of other parts, one after another, and those parts."""
    for source in rearranged:
        if not any(type(step).__name__ == "Interleave" for step in source.converter.operations):
            stored = [source.names[pattern][0] for pattern in source.converter.source_patterns]
            (whole,), pieces = (
                [place.part for name in names if (place := place_of(name))]
                for names in sorted((stored, source.targets), key=len)
            )
            yield whole, pieces


def is_decoded(converter: Any, quantized: Collection[str]) -> bool:
    """A conversion of weights that fills no quantized layer first decodes them, as if they were experts."""
    if not converter or not all(each.endswith(".weight") for each in converter.source_patterns):
        return False
    return not any(re.search(f"{converter.target_patterns[0]}$", name) for name in quantized)


def fails(transform: Any, quantized: Collection[str]) -> bool:
    """That decoding cannot be added to a conversion with several results, whether or not a tensor needs it."""
    is_cut = isinstance(transform, WeightConverter) and len(transform.target_patterns) > 1
    return is_cut and is_decoded(transform, quantized)


def needs_weights(model: Any, quantized: Collection[str]) -> bool:
    """A packed layer has no `weight`, and some families' code looks for one while the model is loaded."""
    linears = [model.get_submodule(name.removesuffix(".weight")) for name in quantized]
    weights = [linear._parameters.pop("weight") for linear in linears]
    try:
        for module in model.modules():
            module._is_hf_initialized = False
        model.initialize_weights()
    except AttributeError:
        return True
    finally:
        for linear, weight in zip(linears, weights, strict=True):
            linear.weight = weight
    return False
