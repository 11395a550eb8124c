"""What trainers and editors leave in a model's JSON files that transformers, and so vLLM, cannot load."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from quantizer.checkpoint.families import (
    ALWAYS_TIED,
    LLAMA_LIKE,
    SIZES,
    stated_architecture,
    text_config,
    ties_embeddings,
    with_text_values,
)
from quantizer.errors import BadInput
from quantizer.families.table import listed_family

CONTEXT = "max_position_embeddings"
NUMBERS = (
    *(*SIZES, "sliding_window", "bos_token_id", "eos_token_id", "pad_token_id"),
    *("rms_norm_eps", "attention_dropout", "rope_theta", "factor"),
)
ROPE_PARTS = ("rope_parameters", "rope_scaling")
# The others, such as flash_attention_2, need a package that only the trainer's machine had.
BUILT_IN_ATTENTION = (None, "eager", "sdpa")
# transformers' own tables of these need torch.
ACTIVATIONS = (
    *("gelu", "gelu_10", "gelu_accurate", "gelu_fast", "gelu_new", "gelu_python", "gelu_python_tanh"),
    *("gelu_pytorch_tanh", "hardswish", "laplace", "leaky_relu", "linear", "mish", "prelu", "quick_gelu"),
    *("relu", "relu2", "relu6", "sigmoid", "silu", "sqrtsoftplus", "swish", "tanh", "xielu"),
)
ROPE_TYPES = ("default", "dynamic", "linear", "llama3", "longrope", "proportional", "yarn")
EARLIER_ROPE_TYPES = ("mrope", "su")  # The configs of Qwen2-VL and Phi-3 translate these.
ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "mlp_hidden_act", "activation_function", "activation")
# An engine that cannot parse generation_config.json goes on without its stop tokens.
SETTINGS_FILES = ("generation_config.json", "tokenizer_config.json")


def corrected_config(config: dict[str, Any], source: str) -> dict[str, Any] | None:
    """None if it needs no correction. LLaMA-Factory's RoPE scaling, for one, saves a context of 8192.0."""
    text = text_config(config)
    corrected_text = _corrected(text)
    corrected = _corrected(config) | {key: corrected_text for key, part in config.items() if part is text}
    for part in (corrected, corrected_text, *map(text.get, ROPE_PARTS)):
        if isinstance(part, dict):
            _require_numbers(part, source)
    _require_known_names(config, source)
    if str(text.get("model_type")) in ALWAYS_TIED and not ties_embeddings(config):
        # Its lm_head is then left out if it equals the embeddings, and otherwise refused.
        corrected = with_text_values(corrected, tie_word_embeddings=True)
    if architecture := _class_without_tower(config):
        corrected["architectures"] = [architecture]
    return None if json.dumps(corrected) == json.dumps(config) else corrected  # To Python, 1.0 equals 1.


def _corrected(part: dict[str, Any]) -> dict[str, Any]:
    return {
        key: int(value) if key == CONTEXT and isinstance(value, float) and value.is_integer() else value
        for key, value in part.items()
        if key != "attn_implementation" or isinstance(value, dict) or value in BUILT_IN_ATTENTION
    }


def _class_without_tower(config: dict[str, Any]) -> str | None:
    """A language model that was cut from its tower may still name the class with one, which vLLM would build."""
    family = listed_family(config)
    if not family or not config["model_type"].endswith("_text"):
        return None
    with_tower = family.architecture.removesuffix("ForCausalLM") + "ForConditionalGeneration"
    return family.architecture if stated_architecture(config) == with_tower else None


def _require_numbers(part: dict[str, Any], source: str) -> None:
    for key in NUMBERS:
        if isinstance(value := part.get(key), str):
            raise BadInput(
                f"config.json in {source} is damaged: {key} is {value!r:.60}. Make it a number, without quotes."
            )
        if key in SIZES and isinstance(value, float):
            raise BadInput(
                f"config.json in {source} is damaged: {key} is {value}. Make it a whole number, without a point."
            )


def unknown_names(config: dict[str, Any]) -> dict[str, object]:
    """Activations and kinds of RoPE that transformers lacks, unless the model's family has its own. By key."""
    text = text_config(config)
    unknown = {key: text[key] for key in ACTIVATION_KEYS if text.get(key) not in (None, *ACTIVATIONS)}
    for rope in map(text.get, ROPE_PARTS):
        kind = rope.get("rope_type", rope.get("type")) if isinstance(rope, dict) else None
        if kind not in (None, *ROPE_TYPES, *EARLIER_ROPE_TYPES):
            unknown["rope_type"] = kind
    return unknown


def _require_known_names(config: dict[str, Any], source: str) -> None:
    """Only those that are certain to be looked up. For the others, the quantizer has transformers decide."""
    if config.get("model_type") not in LLAMA_LIKE:
        return
    for key, name in unknown_names(config).items():
        if key in ("hidden_act", "hidden_activation", "rope_type"):
            raise BadInput(
                f"config.json in {source} is damaged: {key} is {name!r:.60}, which transformers does not have. "
                "Use the value that the model was trained with."
            )


def require_readable_settings(files: Mapping[str, Callable[[], bytes]], source: str) -> None:
    """These are copied unparsed, and transformers reads only UTF-8."""
    for name in filter(files.__contains__, SETTINGS_FILES):
        try:
            json.loads(files[name]().decode())
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"{name} in {source} is not usable JSON ({error}). Fix it, and save it as UTF-8."
            ) from None
