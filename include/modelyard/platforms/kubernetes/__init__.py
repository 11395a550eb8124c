"""The `kubernetes` platform. `api`, `kserve` and `pods` talk to a cluster; the rest are pure functions."""

from typing import Any

Resource = dict[str, Any]
"""A Kubernetes object, or a part of one, as its API spells it in JSON."""
