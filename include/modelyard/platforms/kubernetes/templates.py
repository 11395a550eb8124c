"""Merge a team's pod template into one of our pods."""

import copy
from typing import Any

from modelyard.platforms.kubernetes import Resource


def overlay(ours: Resource, theirs: Resource) -> Resource:
    """Tables merge, lists of tables add up, and any other value of theirs replaces ours."""
    merged = copy.deepcopy(ours)
    for key, value in copy.deepcopy(theirs).items():
        mine = merged.get(key)
        if isinstance(mine, dict) and isinstance(value, dict):
            merged[key] = overlay(mine, value)
        elif _are_tables(mine) and _are_tables(value):
            merged[key] = _add_up(merged[key], value, merge=key == "containers")
        else:
            merged[key] = value
    return merged


def _are_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _add_up(ours: list[Resource], theirs: list[Resource], *, merge: bool) -> list[Resource]:
    """An entry with the same name overrides ours, since a volume or a variable with two sources is invalid."""
    items = {_identity(item): item for item in ours}
    for item in theirs:
        name = _identity(item)
        items[name] = overlay(items.get(name, {}), item) if merge else item
    return list(items.values())


def _identity(item: Resource) -> str:
    return str(item.get("mountPath") or item.get("name") or sorted(item.items()))
