"""The families that are known without importing torch. `make families-table` writes the file."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from quantizer.families.family import Family

TABLE = files(__package__) / "table.json"


def listed_family(config: Mapping[str, Any]) -> Family | None:
    entry = _entries().get(str(config.get("model_type")))
    return Family(**entry) if entry else None


@cache
def _entries() -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = json.loads(TABLE.read_text(encoding="utf-8"))
    return entries
