"""The families that are known without importing torch. `make families-table` writes the file."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from quantizer.families.family import Family

TABLE = files(__package__) / "table.json"


def listed_family(config: Mapping[str, Any]) -> Family | None:
    entry = _entries().get(pair_of(config)) or _entries().get(str(config.get("model_type")))
    return Family(**entry) if entry else None


def pair_of(config: Mapping[str, Any]) -> str:
    """The table's key for a family whose language model has been given another `model_type`."""
    text = config.get("text_config")
    return f"{config.get('model_type')}+{text.get('model_type') if isinstance(text, dict) else None}"


def is_relabelled(config: Mapping[str, Any]) -> bool:
    return pair_of(config) in _entries()


def relabelled(config: dict[str, Any]) -> dict[str, Any] | None:
    """The config under which transformers loads this family's experts one by one, if it needs and has one.

    transformers builds a language model by its parent's config class, but converts its tensors by the `model_type`
    in `text_config`. So that can name a text-only family with the same tensors, whose experts it stacks.
    """
    prefix, text = f"{config.get('model_type')}+", config.get("text_config")
    pair = next((key for key in _entries() if key.startswith(prefix)), None)
    if not pair or not isinstance(text, dict):
        return None
    return config | {"text_config": text | {"model_type": pair.removeprefix(prefix)}}


@cache
def _entries() -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = json.loads(TABLE.read_text(encoding="utf-8"))
    return entries
