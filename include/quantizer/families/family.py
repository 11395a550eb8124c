"""The role of each tensor of an architecture, as plain data."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
EXPERT = re.compile(r".*\.experts\.(\d+|#)\.\w+\.weight")


class Place(NamedTuple):
    """`model.layers.3.mlp.experts.7.w1.weight` has the stack `model.layers`, the layer 3 and the part
    `mlp.experts.#.w1.weight`."""

    stack: str
    layer: int
    part: str


def place_of(name: str) -> Place | None:
    if not (number := _NUMBER.search(name)):
        return None
    return Place(name[: number.start() - 1], int(number[0][:18]), _NUMBER.sub("#", name[number.end() + 1 :]))


@dataclass(frozen=True)
class Family:
    """A checkpoint's names may differ from those of the loaded model. These are the checkpoint's."""

    architecture: str
    stacks: list[str]
    """The lists of the language model's layers, under each of their names."""
    linear: list[str]
    """The parts that are quantized."""
    kept: list[str] = field(default_factory=list)
    """The other matrices of a layer."""
    roots: list[str] = field(default_factory=list)
    """What lies outside the layers and is kept whole: embeddings, head, towers and projectors."""
    ignore: list[str] = field(default_factory=list)
    """Patterns for the kept modules that an engine knows by another name than the checkpoint."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The loaded name of each part that has another."""
    fused: dict[str, list[str]] = field(default_factory=dict)
    """A tensor of stacked experts, and the parts that each expert's rows divide into."""
    transposed: bool = False
    """Whether those tensors are [expert, input, output]."""
    transposed_names: list[str] = field(default_factory=list)
    """Those of them that are so only under this name."""
    converted: bool = False
    """Whether transformers joins or reshapes some of the kept weights as it loads them."""
    unpackable: list[str] = field(default_factory=list)
    """The linear parts whose rows a loader rearranges. It would do the same to a packed matrix's `weight_shape`."""
    joined: dict[str, list[str]] = field(default_factory=dict)
    """Those of them whose rows are simply the rows of others, in order. Either side may be the stored one."""
    unpackable_classes: list[str] = field(default_factory=list)
    """vLLM's classes for those parts, where its layers have no names that match ours."""
    cut_in_towers: list[str] = field(default_factory=list)
    """The parts of a tower's layers that transformers cuts. It loads an artifact only if they are quantized too."""
    needs_weights: bool = False
    """Whether the family's code reads the `weight` of a linear layer, which a packed one lacks."""
    unloadable: bool = False
    """Whether transformers or vLLM fails on every artifact, whatever it keeps."""
    misnamed_stacks: dict[str, str] = field(default_factory=dict)
    """A name that `save_pretrained` gives a stack and vLLM does not know, and the published one."""
    tied: bool = False
    """What a config without `tie_word_embeddings` means."""
    defaults: dict[str, int] = field(default_factory=dict)
    """The same for the sizes that decide the cache and the context."""
    unusual_sizes: list[str] = field(default_factory=list)
    """The keys of `sizes_in` that mean something else in this family's config."""
    embeddings: list[str] = field(default_factory=list)
    head: list[str] = field(default_factory=list)
    outlines: list[str] = field(default_factory=list)
    """Digests of the sets of tensors that were seen to make a whole block, layer or rest of a model."""

    def part(self, name: str) -> str | None:
        """None for a tensor outside the language model's layers."""
        place = place_of(name)
        return place.part if place and place.stack in self.stacks else None

    def is_cut_in_tower(self, name: str) -> bool:
        place = place_of(name)
        return bool(place and place.stack not in self.stacks and place.part in self.cut_in_towers)

    def is_routed_expert(self, part: str) -> bool:
        return "experts" in self.renamed.get(part, part).split(".") and (
            part in self.kept or part in self.linear
        )

    def root(self, name: str) -> str:
        """The first step of the name that does not lead to the layers."""
        shared = {step for stack in self.stacks for step in stack.split(".")[:-1]} | {"model"}
        return next((step for step in name.split(".") if step not in shared), name)

    def published_name(self, name: str) -> str:
        place = place_of(name)
        if not place or place.stack not in self.misnamed_stacks:
            return name
        return self.misnamed_stacks[place.stack] + name.removeprefix(place.stack)

    def stored_name(self, loaded: str, names: Collection[str]) -> str | None:
        """Which of a checkpoint's `names` is a tensor of the loaded model, if one is."""
        spellings = next((each for each in (self.embeddings, self.head) if loaded in each), [])
        if (place := place_of(loaded)) and place.stack in self.stacks:
            parts = [loaded.split(f".{place.layer}.", 1)[1]]
            parts += [part for part, other in self.renamed.items() if other == place.part]
            stacks = (place.stack, *self.stacks)  # Its own first, since HRM has two with the same parts.
            spellings = [f"{stack}.{place.layer}.{part}" for stack in stacks for part in parts]
        return next((name for name in (loaded, *spellings) if name in names), None)

    def sizes_in(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """What tensors of these shapes call for in the language model's config."""
        layers = {place.layer for name in shapes if (place := place_of(name)) and place.stack in self.stacks}
        rows = next((shapes[name][0] for name in self.embeddings if shapes.get(name)), 0)
        sizes = {"num_hidden_layers": len(layers), "vocab_size": rows}
        return {key: size for key, size in sizes.items() if size and key not in self.unusual_sizes}

    def outlines_of(self, names: Iterable[str]) -> set[str]:
        groups: dict[object, set[str]] = defaultdict(set)
        for name in names:
            if (place := place_of(name)) and place.stack in self.stacks:
                block = place.part.partition(".")[0]
                groups[place.stack, place.layer].add(block)
                if place.part.count(".") > 1:
                    groups[place.stack, place.layer, block].add(place.part)
            elif name not in self.head:
                groups[None].add(self.root(name))
        return {hashlib.sha256(" ".join(sorted(each)).encode()).hexdigest()[:8] for each in groups.values()}


def part_pattern(part: str) -> str:
    """For `ignore`: the part's module in every layer, whatever an engine calls the stack."""
    return rf"re:\D*\d+\.{re.escape(part.removesuffix('.weight'))}$".replace(r"\#", r"\d+")


def root_pattern(root: str, but: Collection[str] = ()) -> str:
    """For `ignore`: every module under the root, except those of the parts in `but`."""
    others = "|".join(re.escape(part.removesuffix(".weight")) for part in but)
    exception = rf"(?!.*\.({others})$)" if but else ""
    return rf"re:{exception}(\D*\.)?{re.escape(root)}(\.|$)"
