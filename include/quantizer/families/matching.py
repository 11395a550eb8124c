"""Which family a checkpoint is of: from the table where that is certain, and else from transformers."""

from collections import Counter
from dataclasses import replace

from quantizer.checkpoint import families
from quantizer.checkpoint.loadable import unknown_names
from quantizer.checkpoint.model import Model
from quantizer.families.expected import doubts
from quantizer.families.experts import with_experts_split
from quantizer.families.family import EXPERT, Family, place_of
from quantizer.families.table import listed_family


def exact_family(model: Model) -> Family:
    """Imports torch only for a checkpoint that differs from the table's sample of its family."""
    if unknown_names(model.config):
        from quantizer.families.describe import meta_model

        meta_model(model.config, model.repo.source)  # Refuses it, unless the family knows that name.
    if (family := listed_family(model.config)) and _covers(family, model):
        return family
    from quantizer.families.describe import describe, meta_model, require_fit

    definition = meta_model(model.config, model.repo.source)
    family = describe(definition, model.weights)
    weights = with_experts_split(model, family).weights
    require_fit(definition, {name: weight.shape for name, weight in weights.items()}, model.repo.source)
    return family


def likely_family(model: Model) -> Family:
    """Never imports torch. Good for sizes, where a matrix that the table lacks counts as a linear layer."""
    listed = listed_family(model.config)
    if listed and _covers(listed, model):
        return listed
    matrices = [
        (place, w)
        for name, w in model.weights.items()
        if len(w.shape) > 1 and (place := place_of(name)) and not families.is_in_tower(model.config, name)
    ]
    sizes: Counter[str] = Counter()
    for place, weight in matrices:
        sizes[place.stack] += weight.size
    family = listed or Family(model.architecture, stacks=[], linear=[])
    if not sizes.keys() & family.stacks:
        family = replace(family, stacks=[stack for stack, _ in sizes.most_common(1)])
    parts = {place.part for place, w in matrices if len(w.shape) == 2 and place.part.endswith(".weight")}
    if listed and not parts.intersection(listed.linear):
        return family
    return replace(family, linear=sorted(parts.difference(family.kept).union(family.linear)))


def _covers(family: Family, model: Model) -> bool:
    if any(doubts(model.config, {name: weight.shape for name, weight in model.weights.items()})):
        return False
    if model.config.get("model_type") in families.LLAMA_LIKE:
        parts = {family.part(name) for name, weight in model.weights.items() if len(weight.shape) > 1}
        return parts <= {None, *family.linear, *family.kept}
    text = families.text_config(model.config)
    places = [place for name in model.weights if (place := place_of(name)) and place.stack in family.stacks]
    experts = Counter((place.layer, place.part) for place in places if EXPERT.fullmatch(place.part))
    return (
        family.architecture == model.architecture
        and family.outlines_of(model.weights) <= set(family.outlines)
        and len({place.layer for place in places}) == text.get("num_hidden_layers")
        and set(experts.values()) <= {families.experts_of(text)}
        and (families.ties_embeddings(model.config) or any(name in model.weights for name in family.head))
    )
