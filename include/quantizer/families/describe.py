"""Working out a family's roles from transformers' definition of the model, on the meta device."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    PrefixChange,
    Transpose,
    WeightConverter,
    revert_weight_conversion,
)

from quantizer.errors import BadInput
from quantizer.families import loading
from quantizer.families.definition import (
    Source,
    auto_class,
    separate_experts,
    source_of,
    sources_of,
    stacks_of,
)
from quantizer.families.family import EXPERT, Family, part_pattern, place_of, root_pattern

# By the loaded name, which transformers spells alike in every family.
_KEPT = re.compile(
    # Routers and indexers choose between near ties, and vLLM builds them unquantized.
    r"\.(gate|router|shared_expert_gate|indexer|compressor)\."
    # Gates with one output for each head or stream: too narrow for the kernels, and too small to matter.
    r"|\.([ab]_proj|in_proj_(a|b|ba)|self_attn\.g_proj|sink_proj|sconv_proj|altup|\w*hyper_connection)\."
)
# vLLM runs all the projections of an attention that has one of these as one matrix, gates included.
_KEEPS_ITS_ATTENTION = re.compile(r"\.(forget_gate|relative_position_bias)\.")
# What vLLM 0.35 does in a family's own file, by model_type. Nothing in transformers' definition shows it.
_UNQUANTIZED_IN_VLLM = {"mistral_large4": ("kv_a_proj_with_mqa", "kv_b_proj")}
_REARRANGED_BY_VLLM = {"bloom": ["self_attention.query_key_value.weight"]}
_UNNAMED_IN_VLLM = {
    "molmo2": ["QKVParallelLinear", "MergedColumnParallelLinear"],
    "param2moe": ["QKVParallelLinear"],
}
_MISNAMED_FOR_VLLM = {
    "kimi_k25": {"language_model.model.blocks": "language_model.model.layers"},
    "qianfan_ocr": {"language_model.model.encoder.layers": "language_model.model.layers"},
}
_ONLY_MAKERS_QUANTIZATION_IN_VLLM = ("inkling2", "inkling2_loop", "muse_spark")
_SIZES = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim"),
    "max_position_embeddings",
)


def meta_model(config: Mapping[str, Any], source: str) -> Any:
    family = str(config.get("model_type"))
    if family not in CONFIG_MAPPING:
        raise BadInput(
            f"{source} cannot be quantized: the installed transformers has no model_type {family}. "
            "Upgrade transformers in the quantizer's image, or use the quantization none."
        )
    try:
        kind = CONFIG_MAPPING[family]
        parsed = kind.from_dict(kind._decode_special_floats(dict(config)))
        if auto := auto_class(parsed):
            with torch.device("meta"):
                return auto.from_config(parsed, trust_remote_code=False)
    except ImportError as error:
        raise BadInput(
            f"transformers needs another package for a {family} ({' '.join(str(error).split())[:120]}). "
            "Install it in the quantizer's image, or use the quantization none."
        ) from error
    except Exception as error:  # A bad config can fail anywhere in a model's constructor.
        raise BadInput(
            f"transformers cannot build a {family} from config.json in {source} ({repr(error)[:200]}). "
            "Use the config that was saved with the weights."
        ) from error
    raise BadInput(f"{source} is a {family}, not a causal language model. Name a model that generates text.")


def describe(model: Any, names: Collection[str] = ()) -> Family:
    """Covers both forms that `save_pretrained` writes, and a checkpoint's own `names`. Changes `model`."""
    loaded = model.state_dict()
    published, transforms = _as_published(model), get_model_conversion_mapping(model)
    model_type = model.config.model_type
    forms = [sources_of(model, form) for form in (published, loaded, names)]
    pairs = {(name, target) for form in forms for target, source in form.items() for name in source.stored}
    stacks = stacks_of(model)
    inside = {
        (place, other.part, target)
        for name, target in pairs
        if (place := place_of(name)) and (other := place_of(target)) and other.stack in stacks
    }
    fused = dict(_fused_experts(forms[0], stacks))
    transposed = dict(_transposed_experts(transforms, fused))
    in_layers, in_towers = _quantized_weights(model, forms[0], stacks)
    quantized = in_layers | in_towers
    cut = {place.part for name, target in pairs if target in in_towers and (place := place_of(name))}
    linear = {place.part for place, _, target in inside if target in quantized}
    linear |= {part for parts in fused.values() for part in parts}
    linear |= {place.part for place, part, _ in inside if part in fused and EXPERT.fullmatch(place.part)}
    rearranged = {name for name, source in in_layers.items() if source.converter}
    unpackable = {place.part for place, _, target in inside if target in rearranged} | cut
    misnamed = _MISNAMED_FOR_VLLM.get(model_type, {})
    kept_sources = [
        source
        for form in forms
        for target, source in form.items()
        if not ((place := place_of(target)) and place.stack in stacks and place.part in fused)
    ]
    embeddings, head = (
        {f"{path}.weight" for path, module in model.named_modules() if module is wanted}
        for wanted in (model.get_input_embeddings(), model.get_output_embeddings())
    )
    family = Family(
        architecture=type(model).__name__,
        stacks=sorted({place.stack for place, _, _ in inside}.union(misnamed.values())),
        linear=sorted(linear),
        kept=sorted({place.part for place, _, target in inside if loaded[target].ndim > 1} - linear),
        renamed={
            place.part: part
            for place, part, target in sorted(inside)
            if place.part != part and target in forms[0] and not forms[0][target].converter
        },
        fused=fused | transposed,
        transposed_names=sorted(transposed),
        converted=any(loading.is_decoded(source.converter, quantized) for source in kept_sources),
        unpackable=sorted(unpackable.union(_REARRANGED_BY_VLLM.get(model_type, ()))),
        joined=dict(loading.joined(quantized[name] for name in sorted(rearranged))),
        unpackable_classes=_UNNAMED_IN_VLLM.get(model_type, []),
        cut_in_towers=sorted(cut),
        needs_weights=loading.needs_weights(model, in_layers),
        unloadable=model_type in _ONLY_MAKERS_QUANTIZATION_IN_VLLM
        or any(loading.fails(each, quantized) for each in transforms),
        misnamed_stacks=misnamed,
        tied=bool(getattr(type(model.config), "tie_word_embeddings", False)),
        defaults={key: size for key in _SIZES if type(size := getattr(type(model.config), key, None)) is int},
        embeddings=sorted(name for name, target in pairs if target in embeddings),
        head=sorted(name for name, target in pairs if target in head),
    )
    family = _with_separated_experts(family, model)
    saved = (published, loaded)
    sizes = family.sizes_in({name: tuple(tensor.shape) for name, tensor in published.items()})
    text = model.config.get_text_config()
    return replace(
        family,
        unusual_sizes=[key for key, size in sizes.items() if getattr(text, key, size) != size],
        roots=sorted({family.root(name) for name, _ in pairs if family.part(name) is None}),
        ignore=sorted(set(_ignore(family, model, pairs))),
        outlines=sorted({outline for form in saved for outline in family.outlines_of(form)}),
    )


def _as_published(model: Any) -> dict[str, Tensor]:
    """The names that `save_pretrained` gives. A conversion that keeps a name would hide one that splits it."""
    model._weight_conversions = [
        each
        for each in get_model_conversion_mapping(model, add_legacy=False)
        if not isinstance(each, PrefixChange) and each.source_patterns != each.target_patterns
    ]
    published: dict[str, Tensor] = revert_weight_conversion(model, model.state_dict())
    return published


def _quantized_weights(
    model: Any, published: dict[str, Source], stacks: Collection[str]
) -> tuple[dict[str, Source], dict[str, Source]]:
    """Those of the language model's layers, and those of towers that transformers would fail on if they were kept."""
    linear = {name: published[name] for name in _linear_weights(model, published)}
    in_layers = {name: source for name, source in linear.items() if name.startswith(tuple(stacks))}
    in_towers = {name: each for name, each in linear.items() if loading.fails(each.converter, in_layers)}
    return in_layers, in_towers


def _linear_weights(model: Any, published: dict[str, Source]) -> Iterator[str]:
    """The weights of plain linear layers that both transformers and vLLM can load quantized."""
    transforms = get_model_conversion_mapping(model)
    tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
    exact = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    exact += _UNQUANTIZED_IN_VLLM.get(model.config.model_type, ())
    whole = tuple(
        name[: found.start() + 1] for name in published if (found := _KEEPS_ITS_ATTENTION.search(name))
    )
    parts = {place.part for name in published if name.startswith(whole) and (place := place_of(name))}
    for path, module in model.named_modules():
        name = f"{path}.weight"
        if type(module).__init__ is not nn.Linear.__init__ or name in tied or _KEPT.search(name):
            continue
        if (place := place_of(name)) and place.part in parts:
            continue
        if name not in published or any(f".{each}." in name for each in exact):
            continue
        if loading.scales_follow(transforms, published[name]):
            yield name


def _fused_experts(published: dict[str, Source], stacks: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """transformers decodes quantized experts only where it stacks them from one matrix for each."""
    for target, source in published.items():
        if not source.converter or not all(EXPERT.fullmatch(name) for name in source.stored):
            continue
        if all(isinstance(step, MergeModulelist | Concatenate) for step in source.converter.operations):
            firsts = [source.names[pattern][0] for pattern in source.converter.source_patterns]
            if (stacked := place_of(target)) and stacked.stack in stacks:
                yield stacked.part, [place.part for name in firsts if (place := place_of(name))]


def _transposed_experts(
    transforms: list[Any], fused: dict[str, list[str]]
) -> Iterator[tuple[str, list[str]]]:
    """Other names for the `fused` tensors, under which transformers takes them as [expert, input, output]."""
    for each in transforms:
        if isinstance(each, WeightConverter) and [type(step) for step in each.operations] == [Transpose]:
            patterns = (each.source_patterns[0], each.target_patterns[0])
            stored, loaded = (pattern.replace("\\", "").lstrip(".") for pattern in patterns)
            if loaded in fused and stored != loaded:
                yield stored, fused[loaded]


def _with_separated_experts(family: Family, model: Any) -> Family:
    for place in filter(None, map(place_of, separate_experts(model))):
        gate, up, down = (f"{place.part}.#.{kind}_proj.weight" for kind in ("gate", "up", "down"))
        fused = {f"{place.part}.gate_up_proj": [gate, up], f"{place.part}.down_proj": [down]}
        family = replace(
            family, linear=sorted({*family.linear, gate, up, down}), fused=fused, transposed=True
        )
    return family


def _ignore(family: Family, model: Any, pairs: set[tuple[str, str]]) -> Iterator[str]:
    """`ignore` also names every kept matrix as it is stored, which is all that most families need."""
    # Engines can load a model with a tower as its language model alone, under shorter names.
    has_tower = model.config.get_text_config() is not model.config
    stored: dict[str, set[str]] = {}
    for name, target in pairs:
        stored.setdefault(target, set()).add(name)
    for path, module in model.named_modules():
        name = f"{path}.weight"
        if not isinstance(module, nn.Linear) or name == "lm_head.weight":
            continue
        if (part := family.part(name)) is None:
            roots = map(family.root, {name, *stored.get(name, ())})
            yield from (root_pattern(root, but=family.cut_in_towers) for root in roots)
        elif part not in family.linear and (stored.get(name) != {name} or has_tower):
            yield part_pattern(part)


def require_fit(model: Any, shapes: Mapping[str, tuple[int, ...]], source: str) -> None:
    """Refuses a checkpoint that transformers would complete with noise, or could not load."""
    sources = sources_of(model, shapes)
    optional = model._keys_to_ignore_on_load_missing or ()
    wanted = model.state_dict()
    for name, _ in model.named_parameters():
        if not source_of(model, sources, name) and not any(re.search(each, name) for each in optional):
            raise BadInput(
                f"{source} lacks {name}, which its config.json calls for. Save the whole model again."
            )
    for name, found in sources.items():
        problem = (
            f"config.json in {source} does not fit its weights: {name} should be {list(wanted[name].shape)}"
        )
        try:
            made = found.read(model, lambda stored: torch.empty(shapes[stored], device="meta"))[name]
        except (RuntimeError, ValueError) as error:
            raise BadInput(f"{problem}, which its parts do not make. Save the whole model again.") from error
        if made.shape != wanted[name].shape:
            raise BadInput(f"{problem}, but is {list(made.shape)}. Use the one saved with them.")
