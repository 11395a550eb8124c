"""Removing what a trainer's wrappers leave in a saved model: parts of names, and a critic's weights."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from quantizer.checkpoint.families import LLAMA_LIKE, MORE_LAYERS, has_tower
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.families.table import listed_family

# torch.compile, FSDP and activation checkpointing wrap any module. DDP, TRL and PEFT wrap the whole model.
_ANYWHERE = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_IN_FRONT = re.compile(r"^((module|pretrained_model|policy|base_model\.model)\.)+")
_CRITIC = re.compile(r"(v_head|value_head|value_model)\.")
_TASK_HEADS = ("score", "classifier", "qa_outputs")  # Of transformers' classes for other tasks.
_UNMERGED = re.compile(r".*\.(base_layer|modules_to_save|lora_[AB])\.")
LEFT_OUT = "Left out: it was used only in training, and vLLM cannot load a model that has it."


def bare_name(name: str) -> str:
    return _IN_FRONT.sub("", _ANYWHERE.sub("", name))


def is_critic(name: str) -> bool:
    return bool(_CRITIC.match(name))


def unwrapped(weights: dict[str, Weight], source: str) -> tuple[dict[str, Weight], dict[str, str]]:
    """The language model's weights under their own names, and a note for each module that was left out."""
    names = {name: bare_name(name) for name in weights}
    if factor := next(filter(_UNMERGED.match, names.values()), None):
        raise BadInput(
            f"{source} is a PEFT model that was saved without merging its adapter (it has {factor}). "
            "Save the result of `merge_and_unload`, or the adapter alone."
        )
    # transformers also loads a model that was saved without its head, such as an AutoModel.
    tops = {name.partition(".")[0] for name in names.values()}
    prefix = "model." if "embed_tokens" in tops and "model" not in tops else ""
    kept: dict[str, Weight] = {}
    notes = {}
    for stored, name in names.items():
        if is_critic(name):
            notes[name.partition(".")[0]] = LEFT_OUT
            continue
        full = name if name.startswith("lm_head.") else prefix + name
        if full in kept:
            raise BadInput(
                f"{source} holds {full} twice, as {kept[full].stored.name} and {stored}. Save the model again."
            )
        kept[full] = weights[stored] if full == stored else replace(weights[stored], name=full)
    return kept, notes


def other_heads(config: dict[str, Any], names: Collection[str]) -> dict[str, str]:
    """The tensors of heads that transformers ignores, such as a reward model's `score`, and each one's head."""
    if config.get("model_type") in LLAMA_LIKE and any(name.startswith("model.") for name in names):
        return {name: name.partition(".")[0] for name in names if not name.startswith(("model.", "lm_head."))}
    family = listed_family(config)
    modules = {name: name.removeprefix("language_model.").partition(".")[0] for name in names if "." in name}
    if not family or not any(map(family.part, names)) or modules.keys().isdisjoint(family.embeddings):
        return {name: module for name, module in modules.items() if module in _TASK_HEADS}
    # Engines skip the layers for speculative decoding, and a tower may be published under names that we lack.
    return {
        name: module
        for name, module in modules.items()
        if module == family.root(name) and module not in family.roots and not family.part(name)
        if not MORE_LAYERS.search(module)
        if not has_tower(config) or module in _TASK_HEADS or module.endswith("_head")
    }


def with_published_experts(config: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Weight] | None:
    """A state dict has the loaded model's names, and vLLM knows Granite's stacked experts by no such name.

    None if nothing has to be renamed. Experts that get quantized are renamed as they are split.
    """
    if not (family := listed_family(config)) or family.fused or family.converted:
        return None
    published = {loaded: part for part, loaded in family.renamed.items()}
    parts = {name: part for name in weights if (part := family.part(name)) and part in published}
    names = {name: name.removesuffix(part) + published[part] for name, part in parts.items()}
    if not any(map(family.is_routed_expert, parts.values())) or weights.keys() & names.values():
        return None
    return {names.get(name, name): replace(w, name=names.get(name, name)) for name, w in weights.items()}


def unwrapped_config(config: dict[str, Any]) -> dict[str, Any]:
    """FSDP2 swaps the model's class for one of its own, whose name is then saved."""
    match config.get("architectures"):
        case [str(name)] if name.startswith("FSDP"):
            return config | {"architectures": [name.removeprefix("FSDP")]}
    return config


def require_gathered(weights: Iterable[Weight]) -> None:
    for weight in weights:
        if weight.shape == (0,) and weight.name.endswith((".weight", ".bias", "_A", "_B")):
            raise BadInput(
                f"{weight.stored.name} in {weight.repo.source} is empty: sharded training saved it without "
                "gathering its parts. Save it again, with stage3_gather_16bit_weights_on_model_save under "
                "DeepSpeed ZeRO-3, or a full state dict under FSDP."
            )
