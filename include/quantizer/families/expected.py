"""Which tensors a config calls for, and how wide, without torch.

`make families-table` writes what is known: it builds each family under many configs, and keeps what held in all.
"""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from string import digits
from typing import Any, NamedTuple

from quantizer.checkpoint.families import LLAMA_LIKE, is_size, text_config, ties_embeddings
from quantizer.families.family import EXPERT, Family, place_of
from quantizer.families.table import listed_family

EXPECTED = files(__package__) / "expected.json"
Shapes = Mapping[str, tuple[int, ...]]
Parts = dict[str, list[str]]  # The names of the tensors of each part.


class Doubt(NamedTuple):
    """If it is not certain, transformers' definition of the model has to decide."""

    is_certain: bool
    missing: str = ""
    misfit: str = ""


@dataclass(frozen=True)
class Expected:
    """Of a family's language model. A block is the first step of a part, such as `mlp`."""

    text_type: str
    outer: list[list[str]]
    """Each set of embeddings, last norm and head that was seen."""
    layers: list[list[str]]
    """Each set of blocks that was seen to make a layer."""
    blocks: dict[str, list[list[str]]]
    """Each set of parts that was seen to make a block."""
    sides: dict[str, list[str]]
    """A part's shape, as products of config keys. A side is empty if unknown, and ends in ? if it has exceptions."""
    optional: list[str] = field(default_factory=list)
    """The parts that transformers can do without, and the switched ones."""
    switched: dict[str, list[str]] = field(default_factory=dict)
    """The parts that a module has just if this key is true."""
    on_by_default: list[str] = field(default_factory=list)
    experts: str = ""
    """The key that counts them."""
    derives_head_dim: bool = False
    aliases: dict[str, str] = field(default_factory=dict)
    assumed: dict[str, list[Any]] = field(default_factory=dict)
    """The keys that could not be varied. Nothing is certain of a config with other values than these."""


def doubts(config: dict[str, Any], shapes: Shapes) -> Iterator[Doubt]:
    """Only of the language model, and none for a family that is not in the table."""
    if not (family := listed_family(config)) or not (expected := _expected_of(config)):
        return
    values = text_values(config)
    is_usual = all(
        value in seen
        for key, seen in expected.assumed.items()
        if key in values
        for value in each_of(values[key])
    )
    layers = layers_in(family, shapes, values.get("num_hidden_layers"))
    found = [_in_layer(expected, values, layer, parts, shapes) for layer, parts in layers.items()]
    prefix = re.sub(r"\w+\.\d+\.$", "", next(iter(layers), "model."))
    found.append(_outside_layers(family, expected, config, prefix, outside(layers, shapes)))
    for doubt in itertools.chain(*found):
        yield doubt._replace(is_certain=doubt.is_certain and is_usual)


def text_values(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's config, as transformers reads it."""
    text = text_config(config)
    if not (expected := _expected_of(config)):
        return text
    values = text | {key: text[alias] for alias, key in expected.aliases.items() if alias in text}
    values |= {alias: values[key] for alias, key in expected.aliases.items() if key in values}
    width, heads = values.get("hidden_size"), values.get("num_attention_heads")
    if expected.derives_head_dim and "head_dim" not in values and is_size(width) and is_size(heads):
        values["head_dim"] = width // heads
    return values


def layers_in(family: Family, names: Collection[str], count: object = None) -> dict[str, Parts]:
    """By their prefix. Those past `count` are left out, and a gap in the numbers is an empty layer."""
    # BLOOM and OPT are published without the first step of their names.
    known = {*family.stacks, *(stack.partition(".")[2] for stack in family.stacks)}
    stacks: dict[str, dict[int, Parts]] = defaultdict(dict)
    for name in names:
        if (place := place_of(name)) and place.stack in known:
            stacks[place.stack].setdefault(place.layer, {}).setdefault(place.part, []).append(name)
    return {
        f"{stack}.{number}.": layers.get(number, {})
        for stack, layers in stacks.items()
        for number in range(min(len(layers), count) if is_size(count) else len(layers))
    }


def outside(layers: Collection[str], shapes: Shapes) -> Shapes:
    stacks = tuple({layer.rstrip(".").rstrip(digits) for layer in layers})
    return {name: shape for name, shape in shapes.items() if not name.startswith(stacks)}


def _in_layer(
    expected: Expected, values: dict[str, Any], layer: str, parts: Parts, shapes: Shapes
) -> Iterator[Doubt]:
    held = blocks_of(parts.keys() - expected.optional)
    is_known = _has_form(expected.layers, held) and all(_has_form(expected.blocks[b], held[b]) for b in held)
    if not is_known:  # Another kind of layer, or other names for the same tensors.
        yield Doubt(is_certain=False)
        return
    yield from _misfits(expected, values, parts, shapes)
    for block in _always_with(expected.layers, held):
        for part in _always_with(expected.blocks[block], held.get(block, ())) or [block]:
            if EXPERT.fullmatch(layer + part):
                stated = values.get(expected.experts)
                count = stated if is_size(stated) else max(map(len, parts.values()), default=1)
                names = (layer + part.replace("#", str(expert)) for expert in range(count))
                if name := next((name for name in names if name not in shapes), None):
                    yield Doubt(is_certain=True, missing=name)
            elif part not in parts:
                yield Doubt(is_certain=True, missing=layer + part)
    for key, switched in expected.switched.items():
        if values.get(key, key in expected.on_by_default) is True:
            is_on = key in values or not parts.keys().isdisjoint(switched)
            lacking = (part for part in switched if part not in parts and has_module_of(part, parts))
            yield from (Doubt(is_on, missing=layer + part) for part in lacking)


def _outside_layers(
    family: Family, expected: Expected, config: dict[str, Any], prefix: str, shapes: Shapes
) -> Iterator[Doubt]:
    held = {outer_part(family, name): [name] for name in shapes}
    parts = {part: names for part, names in held.items() if any(part in form for form in expected.outer)}
    yield from _misfits(expected, text_values(config), parts, shapes)
    # An unknown tensor may be the missing one under another name.
    is_known = config["model_type"] in LLAMA_LIKE or all(family.root(name) in family.roots for name in shapes)
    is_tied = ties_embeddings(config) or ties_embeddings(text_config(config))
    embeddings, head = (
        [outer_part(family, name) for name in each] for each in (family.embeddings, family.head)
    )
    for spellings in (embeddings, head):
        # A save may keep either of two tied matrices.
        is_held = not held.keys().isdisjoint(embeddings + head if is_tied else spellings)
        if not is_held and all(set(spellings) & set(form) for form in expected.outer):
            yield Doubt(is_known, missing=family.head[0] if spellings is head else prefix + spellings[0])
    for part in _always_with(expected.outer, parts):
        if part not in (*parts, *embeddings, *head):
            yield Doubt(is_known, missing=prefix + part)


def _misfits(expected: Expected, values: dict[str, Any], parts: Parts, shapes: Shapes) -> Iterator[Doubt]:
    for part, names in parts.items():
        if not (sides := expected.sides.get(part)):
            continue
        sizes = [size_of(side, values) for side in sides]
        for name in names:
            shape = list(shapes[name])
            if len(shape) != len(sides):
                yield Doubt(len(sides) == 2, misfit=f"{name} should have {len(sides)} sides, but is {shape}")
                continue
            for side, size, found in zip(sides, sizes, shape, strict=True):
                # Stacked experts are published either way round.
                if size and size not in (shape if len(shape) == 3 else [found]):
                    yield Doubt(not side.endswith("?"), misfit=f"{side} is {size}, but {name} is {shape}")


def height_of(config: dict[str, Any], part: str) -> int | None:
    sides = expected.sides.get(part) if (expected := _expected_of(config)) else None
    return size_of(sides[0], text_values(config)) if sides else None


def size_of(side: str, values: Mapping[str, Any]) -> int | None:
    """None if the config leaves a factor to its default."""
    factors = [int(each) if each.isdigit() else values.get(each) for each in side.rstrip("?").split(" * ")]
    sizes = [factor for factor in factors if is_size(factor)]
    return math.prod(sizes) if len(sizes) == len(factors) else None


def _has_form(forms: list[list[str]], held: Collection[str]) -> bool:
    return any(set(held) <= set(form) for form in forms)


def _always_with(forms: list[list[str]], held: Collection[str]) -> list[str]:
    """What every form has, and what one of `held` was never seen without."""
    groups = [forms, *([form for form in forms if each in form] for each in held)]
    return sorted({each for first, *others in groups for each in set(first).intersection(*others)})


def blocks_of(parts: Collection[str]) -> dict[str, list[str]]:
    blocks: dict[str, list[str]] = {}
    for part in sorted(parts):
        blocks.setdefault(part.partition(".")[0], []).append(part)
    return blocks


def has_module_of(part: str, parts: Collection[str]) -> bool:
    """That of a bias is its linear layer, and that of a weight is its block."""
    module = part.removesuffix("bias") if part.endswith(".bias") else part.partition(".")[0] + "."
    return any(each.startswith(module) for each in parts)


def outer_part(family: Family, name: str) -> str:
    """The name from its root on, which is the same under a tower and without one."""
    steps = name.split(".")
    return ".".join(steps[steps.index(root) :]) if (root := family.root(name)) in steps else name


def each_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _expected_of(config: dict[str, Any]) -> Expected | None:
    """Some towers, such as LLaVA's, go with a language model of any family."""
    family, text_type = str(config.get("model_type")), text_config(config).get("model_type")
    expected = _read(family)
    is_of_another = expected and text_type not in (None, family, expected.text_type)
    return _read(str(text_type)) if is_of_another else expected


@lru_cache
def _read(family: str) -> Expected | None:
    """Each family has a line, and parsing all would cost every job time and memory."""
    start = f"{json.dumps(family)}:"
    with EXPECTED.open(encoding="utf-8") as lines:
        line = next((line for line in lines if line.startswith(start)), None)
    return Expected(**json.loads(line.removeprefix(start).rstrip(",\n"))) if line else None
