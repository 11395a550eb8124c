"""What a step may answer: one JSON value of bounded size."""

import json
from typing import Any

from modelyard.errors import BadInput

MAX_BYTES = 64 * 1024
"""It goes into every copy of the record, and into XCom."""
MAX_DEPTH = 32


def from_value(value: object) -> Any:
    """The value as it will be read back."""
    try:
        encoded = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise _not_json(error) from None
    _require_small(encoded)
    if _depth(stored := json.loads(encoded)) > MAX_DEPTH:
        raise BadInput(f"Its result is nested more than {MAX_DEPTH} levels deep. Return a flatter one.")
    return stored


def from_file(content: bytes) -> Any:
    """A step that writes nothing answers null."""
    _require_small(content)
    try:
        return from_value(json.loads(content)) if content.strip() else None
    except (ValueError, RecursionError) as error:
        raise _not_json(error) from None


def _require_small(content: bytes) -> None:
    if len(content) > MAX_BYTES:
        raise BadInput(
            f"Its result is too large: over {MAX_BYTES // 1024} KiB. Store it elsewhere, and return a link."
        )


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for each in level if isinstance(each, dict | list) for item in _items(each)]:
        depth += 1
    return depth


def _items(container: dict[str, Any] | list[Any]) -> list[Any]:
    return list(container.values()) if isinstance(container, dict) else container


def _not_json(error: Exception) -> BadInput:
    return BadInput(
        f"Its result is not JSON ({error}). Use dicts, lists, text, finite numbers, booleans and None."
    )
