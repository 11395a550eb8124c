"""What trainers and editors leave in a model's JSON files that transformers, and so vLLM, cannot load."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from quantizer.checkpoint.families import ALWAYS_TIED, SIZES, text_config, ties_embeddings, with_text_values
from quantizer.errors import BadInput

CONTEXT = "max_position_embeddings"
NUMBERS = (
    *(*SIZES, "sliding_window", "bos_token_id", "eos_token_id", "pad_token_id"),
    *("rms_norm_eps", "attention_dropout", "rope_theta", "factor"),
)
ROPE_PARTS = ("rope_parameters", "rope_scaling")
# The others, such as flash_attention_2, need a package that only the trainer's machine had.
BUILT_IN_ATTENTION = (None, "eager", "sdpa")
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
    if str(text.get("model_type")) in ALWAYS_TIED and not ties_embeddings(config):
        # Its lm_head is then left out if it equals the embeddings, and otherwise refused.
        corrected = with_text_values(corrected, tie_word_embeddings=True)
    return None if json.dumps(corrected) == json.dumps(config) else corrected  # To Python, 1.0 equals 1.


def _corrected(part: dict[str, Any]) -> dict[str, Any]:
    return {
        key: int(value) if key == CONTEXT and isinstance(value, float) and value.is_integer() else value
        for key, value in part.items()
        if key != "attn_implementation" or isinstance(value, dict) or value in BUILT_IN_ATTENTION
    }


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


def require_readable_settings(files: Mapping[str, Callable[[], bytes]], source: str) -> None:
    """These are copied unparsed, and transformers reads only UTF-8."""
    for name in filter(files.__contains__, SETTINGS_FILES):
        try:
            json.loads(files[name]().decode())
        except (ValueError, RecursionError) as error:
            raise BadInput(
                f"{name} in {source} is not usable JSON ({error}). Fix it, and save it as UTF-8."
            ) from None
