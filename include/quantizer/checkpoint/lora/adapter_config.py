"""What adapter_config.json says, and the config.json that some trainers save beside it."""

import math
from collections.abc import Iterable
from typing import Any

from quantizer.checkpoint.repo import Repo
from quantizer.errors import BadInput

REMEDY = "Merge it with PEFT's `merge_and_unload` and name the result."
# Each of these changes what the two matrices mean, or needs a base other than the published one.
UNSUPPORTED_OPTIONS = ("use_qalora", "use_bdlora", "kasa_config")
UNMERGEABLE_OPTIONS = ("layer_replication", "alora_invocation_tokens", "arrow_config")
# The others, such as PiSSA and OLoRA, first take their starting factors out of the base's weights.
STARTS_THAT_KEEP_THE_BASE = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora")
ROPE_KEYS = ("rope_parameters", "rope_scaling", "rope_theta")
PATTERN_SECONDS = 1
# Until release 2026.9.6, Unsloth ordered the columns of lora_B by expert in these, and did not record that.
GROUPED_BY_EARLIER_UNSLOTH = (
    *("deepseek_v3", "ernie4_5_moe", "ernie4_5_vl_moe", "gemma4", "glm4_moe", "glm4_moe_lite", "gpt_oss"),
    *("lfm2_moe", "mixtral", "qwen3_5_moe", "qwen3_moe", "qwen3_next", "qwen3_vl_moe"),
)


def require_mergeable(adapter: Repo) -> None:
    config = adapter.config
    if not config.get("peft_type"):
        raise BadInput(
            f"adapter_config.json in {adapter.source} has no peft_type. Use the one that PEFT saved."
        )
    if config["peft_type"] != "LORA":
        kind = config["peft_type"]
        raise BadInput(
            f"{adapter.source} is a {kind} adapter, not LoRA: its peft_type is {kind!r}, not 'LORA'. {REMEDY}"
        )
    if config.get("task_type") not in (None, "CAUSAL_LM"):
        raise BadInput(
            f"{adapter.source} is an adapter for {config['task_type']}. Name a causal language model."
        )
    if option := next(filter(config.get, UNMERGEABLE_OPTIONS), None):
        raise BadInput(
            f"{adapter.source} uses {option}, which PEFT cannot merge into a model either. Train without it."
        )
    unsupported = [option for option in UNSUPPORTED_OPTIONS if config.get(option)]
    if str(config.get("init_lora_weights")).lower() not in STARTS_THAT_KEEP_THE_BASE:
        unsupported.append(f"init_lora_weights={config['init_lora_weights']}")
    if unsupported:
        raise BadInput(f"{adapter.source} uses {unsupported[0]}, which cannot be merged here. {REMEDY}")


def scale_of(config: dict[str, Any], module: str, rank: int) -> float | None:
    """What multiplies the product of a module's factors. None if the config gives no usable alpha."""
    if not isinstance(patterns := config.get("alpha_pattern") or {}, dict):
        return None
    alphas = [alpha for pattern, alpha in patterns.items() if _matches(rf"(.*\.)?({pattern})", module)]
    alpha = alphas[0] if alphas else config.get("lora_alpha")
    if not rank or not isinstance(alpha, int | float) or not abs(alpha) < 1e30:  # Also refuses NaN.
        return None
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def name_in_patterns(config: dict[str, Any], module: str) -> str:
    """PEFT matches alpha_pattern against the weight's name, where target_parameters chose the module."""
    weight = f"{module}.weight"
    return weight if f".{weight}".endswith(_endings(config, "target_parameters")) else module


def is_grouped_by_expert(adapter: Repo, family: str, parameter: str) -> bool:
    """Whether lora_B of stacked experts has each expert's columns side by side. PEFT interleaves them."""
    config, mapping = adapter.config, adapter.config.get("auto_mapping")
    for place in (config, mapping):
        match place:
            case {"unsloth_fused_expert_lora": {"parameters": dict(parameters)}}:
                entry = parameters.get(parameter)
                layout = entry.get("lora_B_layout") if isinstance(entry, dict) else "rank_major"
            case {"lora_B_layout": layout}:
                pass
            case _:
                continue
        if layout not in ("rank_major", "grouped_by_expert"):
            raise BadInput(
                f"{adapter.source} has the lora_B_layout {layout!r:.60} for {parameter}, which cannot be merged "
                "here. Merge it with Unsloth's `save_pretrained_merged` and name the result."
            )
        return bool(layout == "grouped_by_expert")
    by_unsloth = (
        isinstance(mapping, dict) and mapping.get("unsloth_fixed") and config.get("target_parameters")
    )
    return bool(by_unsloth) and family.removesuffix("_text") in GROUPED_BY_EARLIER_UNSLOTH


def targeted(config: dict[str, Any], modules: Iterable[str]) -> list[str]:
    """Those that PEFT would give factors. It takes a list of names' endings, or one pattern."""
    targets, layers = _endings(config, "target_modules"), config.get("layers_to_transform")
    excluded = _endings(config, "exclude_modules") + _endings(config, "modules_to_save")
    numbers = [] if layers is None else layers if isinstance(layers, list) else [layers]
    return [
        module
        for module in modules
        if (f".{module}".endswith(targets) or _matches(config.get("target_modules"), module))
        and not _matches(config.get("exclude_modules"), module)
        and not any(f"{ending}." in f".{module}." for ending in excluded)
        and (not numbers or any(f".{number}." in module for number in numbers))
    ]


def _matches(pattern: object, module: str) -> bool:
    if not isinstance(pattern, str):
        return False
    import regex  # Unlike `re`, it can time out. Most adapters have no pattern, and are spared its import.

    try:
        return bool(regex.fullmatch(pattern, module, timeout=PATTERN_SECONDS, concurrent=False))
    except (regex.error, TimeoutError) as error:
        raise BadInput(
            f"adapter_config.json has a pattern that cannot be matched ({error}): {pattern:.100}. Simplify it."
        ) from None


def _endings(config: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names) if isinstance(names := config.get(key), list) else ()


def with_trained_positions(base: dict[str, Any], adapter: Repo) -> dict[str, Any]:
    """The base's config, with the RoPE, context and window that the adapter was trained with."""
    theirs, trained = _text_part(base), _text_part(adapter.trained_config)
    for key in ("num_hidden_layers", "hidden_size"):
        if key in theirs and trained.get(key, theirs[key]) != theirs[key]:
            raise BadInput(
                f"{adapter.source} was trained on another model: {key} is {trained[key]} in its config.json, "
                f"and {theirs[key]} in its base's. Name the right one with base_model (--base)."
            )
    ours = dict(theirs)
    if trained.keys() & set(ROPE_KEYS) and not _same_rope(theirs, trained):
        ours = {key: value for key, value in ours.items() if key not in ("rope_parameters", "rope_scaling")}
        if theta := _rope(theirs).get("rope_theta"):
            ours["rope_theta"] = theta
        ours |= {key: trained[key] for key in ROPE_KEYS if key in trained}
    has_window = False not in (theirs.get("use_sliding_window"), trained.get("use_sliding_window"))
    for key in ("max_position_embeddings", *(["sliding_window"] if has_window else [])):
        if key in theirs and key in trained:
            ours[key] = trained[key]
    return ours if theirs is base else base | {"text_config": ours}


def _text_part(config: dict[str, Any]) -> dict[str, Any]:
    return inner if isinstance(inner := config.get("text_config"), dict) else config


def _same_rope(base: dict[str, Any], trained: dict[str, Any]) -> bool:
    """A value that only one of them states is a default, which another transformers wrote out."""
    one, other = _rope(base), _rope(trained)
    return all(one[key] == other[key] for key in one.keys() & other.keys())


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The same for the spellings of transformers 4 and 5."""
    stated = config.get("rope_parameters") or config.get("rope_scaling")
    rope = dict(stated.get("full_attention", stated)) if isinstance(stated, dict) else {}
    rope.setdefault("rope_type", rope.pop("type", "default"))
    return ({"rope_theta": config["rope_theta"]} if "rope_theta" in config else {}) | rope
