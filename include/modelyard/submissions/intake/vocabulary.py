"""Whether a model's tokenizer, config and generation config agree with its embeddings."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from modelyard.errors import BadInput

Files = Mapping[str, Callable[[], bytes]]
_RESIZE = "Call `resize_token_embeddings` before training, or save the tokenizer that it was trained with."


def check_vocabulary(
    repo: str, config: Mapping[str, Any], files: Files, prompt_format: str
) -> dict[str, str]:
    """Refuse what could not be served, and return notes on the rest. `prompt_format` is the formatter's text."""
    if not isinstance(rows := config.get("vocab_size"), int):
        return {}
    if isinstance(padding := config.get("pad_token_id"), int) and padding >= rows:
        raise BadInput(
            f"config.json in {repo} has pad_token_id {padding}, and the model has only {rows} tokens. "
            "Set it to one of them, or to null."
        )
    _require_an_end(repo, rows, _read(repo, files, "generation_config.json"))
    ordinary, added = _tokens(repo, files)
    if ordinary > rows:
        raise BadInput(f"The tokenizer of {repo} has {ordinary} tokens, and its embeddings {rows}. {_RESIZE}")
    # Gemma 3 1B is published with one such token, which no text prompt has.
    if not (beyond := [token for token, number in added.items() if number >= rows]):
        return {}
    settings = _read(repo, files, "tokenizer_config.json")
    used = [prompt_format, settings.get("bos_token"), settings.get("eos_token")]
    if not prompt_format:
        used += [
            settings.get("chat_template"),
            files.get("chat_template.jinja", bytes)().decode(errors="replace"),
        ]
    if needed := next((token for token in beyond if any(token in str(text or "") for text in used)), None):
        raise BadInput(
            f"The prompts of {repo} need the token {needed!r}, which has the id {added[needed]}, and its "
            f"embeddings have only {rows} rows. {_RESIZE}"
        )
    return {
        "tokenizer": f"{len(beyond)} added tokens, such as {beyond[0]!r}, have no embedding. A prompt with one fails."
    }


def _require_an_end(repo: str, rows: int, generation: Mapping[str, Any]) -> None:
    stated = generation.get("eos_token_id")
    ends = stated if isinstance(stated, list) else [] if stated is None else [stated]
    if ends and not (all(isinstance(end, int) for end in ends) and min(ends) < rows):
        raise BadInput(
            f"generation_config.json in {repo} has eos_token_id {stated!r:.60}, which is none of the model's "
            f"{rows} tokens. Set it to the id of the token that ends a reply."
        )


def _tokens(repo: str, files: Files) -> tuple[int, dict[str, int]]:
    """The size of the tokenizer's own vocabulary, or 0 if that is not JSON, and the ids of added tokens."""
    tokenizer, added = _read(repo, files, "tokenizer.json"), _read(repo, files, "added_tokens.json")
    try:
        added |= {token["content"]: token["id"] for token in tokenizer.get("added_tokens") or ()}
        own = tokenizer.get("model", {}).get("vocab") or ()
        size = len(own.keys() - added.keys()) if isinstance(own, dict) else len(own)
        return size, {str(token): int(number) for token, number in added.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadInput(f"The tokenizer of {repo} is damaged. Save it again.") from None


def _read(repo: str, files: Files, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files[name]())) if name in files else {}
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"{name} in {repo} is not usable JSON ({error}). Fix it.") from None
