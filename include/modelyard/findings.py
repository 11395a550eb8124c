"""What a check found."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

_SECRET_NAME = re.compile(r"(TOKEN|PASSWORD|KEYS?)$")
_SHORTEST_SECRET = 12  # Hiding a password such as "modelyard" wherever the word stands would give it away.
_LOGIN_IN_URL = re.compile(r"(?<=://)([^/\s:@]*:)\S*@")


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """It may be intended."""
    FAILED = "failed"
    """A submission would fail."""
    SKIPPED = "skipped"
    """It does not apply, or cannot be seen from here."""


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str
    remedy: str | None = None


def redacted(finding: Finding, environment: Mapping[str, str]) -> Finding:
    """Our own words hold no secret, but a library's error may quote one."""
    secrets = [value.strip() for name, value in environment.items() if _SECRET_NAME.search(name)]
    detail = _LOGIN_IN_URL.sub(r"\1***@", finding.detail)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            detail = detail.replace(secret, "***")
    return replace(finding, detail=detail)
