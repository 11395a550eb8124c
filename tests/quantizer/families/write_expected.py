"""Writes what holds of each family's tensors in all of its variants: the second part of `make families-table`."""

import dataclasses
import json
import math

from transformers.configuration_utils import _LEGACY_LAYER_TYPE_REMAP

from quantizer.checkpoint.families import is_size
from quantizer.families.expected import (
    EXPECTED,
    Expected,
    blocks_of,
    each_of,
    has_module_of,
    layers_in,
    outer_part,
    outside,
    size_of,
)
from quantizer.families.family import EXPERT
from quantizer.families.table import listed_family
from tests.quantizer.families.samples import generative_families
from tests.quantizer.families.variants import variants_of

REQUIRED = ("text_type", "outer", "layers", "blocks", "sides")


@dataclasses.dataclass
class Seen:
    """One variant, by parts."""

    values: dict
    layers: list[set[str]]
    outer: list[set[str]]
    shapes: dict[str, set[tuple]]
    optional: set[str]
    experts: set[int]


def _seen(family, variant):
    seen = Seen(variant.values, [], [], {}, set(), set())
    for shapes in variant.spellings:
        layers = layers_in(family, shapes)
        outer = {outer_part(family, name): [name] for name in outside(layers, shapes)}
        for parts in (outer, *layers.values()):
            for part, names in parts.items():
                seen.shapes.setdefault(part, set()).update(shapes[name] for name in names)
                seen.optional.update([part] if variant.optional.intersection(names) else [])
                seen.experts.update([len(names)] if EXPERT.fullmatch(names[0]) else [])
        seen.outer.append(set(outer))
        seen.layers += map(set, layers.values())
    return seen


def expected_of(name, variants):
    family = listed_family({"model_type": name})
    every = [_seen(family, variant) for variant in variants.all]
    sample, alone = every[0], [(key, seen) for (key, _), seen in zip(variants.alone, every[1:], strict=False)]
    optional = {part for seen in every for part in seen.optional}
    switched = {key: parts for key, seen in alone if (parts := _switched(key, seen, sample, every, optional))}
    optional.update(*switched.values())
    layers = [
        blocks_of(parts) for parts in {frozenset(each - optional) for seen in every for each in seen.layers}
    ]
    blocks = sorted({block for layer in layers for block in layer})
    sides = {part: _sides(part, sample, alone, every) for part in sorted(sample.shapes)}
    expected = Expected(
        text_type=variants.text_type,
        outer=_forms(each - optional for seen in every for each in seen.outer),
        layers=_forms(layers),
        blocks={block: _forms(layer[block] for layer in layers if block in layer) for block in blocks},
        sides={part: each for part, each in sides.items() if any(each)},
        optional=sorted(optional),
        switched=switched,
        on_by_default=[key for key in switched if variants.defaults.get(key) is True],
        experts=next((key for key, _ in alone if sample.experts and _counts_experts(key, every)), ""),
        derives_head_dim=variants.derives_head_dim,
        aliases=variants.aliases,
        assumed={key: _values_of(key, every) for key in variants.fixed},
    )
    return {key: value for key, value in dataclasses.asdict(expected).items() if value or key in REQUIRED}


def _forms(sets):
    """What one form can do without, so may the others, whether or not that was seen."""
    forms = set(map(frozenset, sets))
    dispensable = {whole - less for whole in forms for less in forms if less and less < whole}
    return sorted(map(sorted, forms | {form - each for form in forms for each in dispensable if each < form}))


def _values_of(key, every):
    values = {json.dumps(value, sort_keys=True) for seen in every for value in each_of(seen.values.get(key))}
    values |= {json.dumps(old) for old, new in _LEGACY_LAYER_TYPE_REMAP.items() if json.dumps(new) in values}
    return [json.loads(value) for value in sorted(values)]


def _counts_experts(key, every):
    return all(count == seen.values.get(key) for seen in every for count in seen.experts)


def _switched(key, changed, sample, every, optional):
    def follows(part):
        return all(
            (part in layer) == seen.values[key]
            for seen in every
            if isinstance(seen.values.get(key), bool)
            for layer in seen.layers
            if has_module_of(part, layer)
        )

    if not isinstance(changed.values[key], bool):
        return []
    on, off = (changed, sample) if changed.values[key] else (sample, changed)
    added = set().union(*on.layers) - set().union(*off.layers) - optional
    return sorted(p for p in added if any(has_module_of(p, layer) for layer in off.layers) and follows(p))


def _sides(part, sample, alone, every):
    ranks = {len(shape) for seen in every for shape in seen.shapes.get(part, ())}
    return [_side(part, index, sample, alone, every) for index in range(*ranks)] if len(ranks) == 1 else []


def _side(part, index, sample, alone, every):
    """The product of the keys that it grew in proportion to."""

    def sizes(seen):
        return {shape[index] for shape in seen.shapes.get(part, ())}

    size, keys = min(sizes(sample)), []
    for key, seen in alone:
        before, after = sample.values.get(key), seen.values[key]
        if is_size(before) and is_size(after) and sizes(seen) not in (sizes(sample), set()):
            if min(sizes(seen)) * before != size * after:
                return ""
            keys.append(key)
    factor, rest = divmod(size, math.prod(sample.values[key] for key in keys))
    if rest or not keys:
        return ""
    side = " * ".join([str(factor)] * (factor > 1) + sorted(keys, reverse=True))
    holds = all(sizes(seen) <= {wanted} for seen in every if (wanted := size_of(side, seen.values)))
    return side if holds else f"{side}?"


def write_expected():
    lines = []
    for family in generative_families():
        if not listed_family({"model_type": family}):
            continue
        try:
            variants = variants_of(family)
        except Exception as error:
            print(f"{family} is left to the quantizer's pod: {error!r:.100}")
            continue
        lines.append(f'"{family}":{json.dumps(expected_of(family, variants), separators=(",", ":"))}')
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_expected()
