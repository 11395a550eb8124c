"""Which DAG somebody must be allowed to trigger in order to change something through one of our routes."""

from collections.abc import Mapping
from typing import Any

from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG

_KEY = "x-may-trigger"

FOR_SUBMITTERS = {_KEY: SUBMIT_DAG}
"""The `openapi_extra` of a route that can neither stop a model nor change what applications get."""


def dag_to_trigger(openapi_extra: Mapping[str, Any] | None) -> str:
    """A route that says nothing needs the stronger right."""
    return str((openapi_extra or {}).get(_KEY, OPERATE_DAG))
