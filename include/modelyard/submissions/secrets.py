"""Keep credentials out of submissions, since Airflow stores a trigger's config in clear."""

import re
from collections.abc import Iterator
from typing import Any

from modelyard.errors import BadInput

_SECRET_KEY = re.compile(r"(^|[_-])(token|secret|password|api_?key|access_?key|authorization)($|[_-])", re.I)
_SECRET_VALUE = re.compile(r"\bhf_[A-Za-z0-9]{30}|\b(AKIA|ASIA)[A-Z0-9]{16}\b|://[^/\s:@]+:[^/\s@]+@")


def refuse_secrets(given: dict[str, Any]) -> None:
    """Raise before anything else can quote the value in a message."""
    if where := next(_find(given, ""), None):
        raise BadInput(
            f"{where}: this looks like a token, and Airflow stores submissions in clear. Remove it, and "
            "revoke it if it was triggered. Set HF_TOKEN, or the Kubernetes secret, instead."
        )


def _find(value: Any, where: str) -> Iterator[str]:
    if isinstance(value, str) and _SECRET_VALUE.search(value):
        yield where
    elif isinstance(value, list):
        for item in value:
            yield from _find(item, where)
    elif isinstance(value, dict):
        for key, item in value.items():
            if _SECRET_VALUE.search(str(key)):
                yield where or "a key"
            inner = f"{where}.{key}".lstrip(".")
            if isinstance(item, str) and _SECRET_KEY.search(str(key)):
                yield inner
            yield from _find(item, inner)
