"""Where a served model answers, and the settings that name an external server."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from modelyard.errors import BadInput

# People paste the base_url of OpenAI's client, or a whole route.
_ROUTE = re.compile(r"(/v1(/completions|/chat/completions)?|/chat/completions|/classify)?/*$")


@dataclass(frozen=True)
class Endpoint:
    url: str
    """The base, without `/v1`."""
    model: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """May hold credentials: never log, store or pass between tasks."""


def base_url(url: str) -> str:
    """Its errors never repeat the URL, which may hold a login."""
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or re.search(r"[\s?#]", url):
        raise ValueError("should be like https://host:port, with any key in api_key_env instead.")
    return parts._replace(path=_ROUTE.sub("", parts.path)).geturl()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _variable_name(name: str) -> str:
    # Not shown in the error: a common mistake is to write the key itself here.
    if name and not name.isidentifier():
        raise ValueError("should be the name of the variable that holds the key, such as JUDGE_KEY.")
    return name


ServerUrl = Annotated[str, AfterValidator(lambda url: url and base_url(url))]
KeyVariable = Annotated[str, AfterValidator(_variable_name)]


def authorization(variable: str | None, setting: str) -> dict[str, str]:
    """The header for the key in `variable`, if `setting` names one."""
    if not variable:
        return {}
    key = os.environ.get(variable, "").strip()
    if not key or not key.isprintable():
        raise BadInput(f"The variable that {setting} names is not set to a key. Put the server's key in it.")
    return {"Authorization": f"Bearer {key}"}
