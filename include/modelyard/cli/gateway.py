"""`modelyard gateway`: chat for applications, apart from Airflow."""

import os
import re
import secrets
import socket
from typing import Annotated

from typer import Option

from modelyard.cli.output import progress
from modelyard.endpoint import is_loopback
from modelyard.errors import BadInput

KEYS_VARIABLE = "MODELYARD_GATEWAY_KEYS"
MIN_KEY_LENGTH = 16


def gateway(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8800,
    workers: Annotated[int, Option(min=1, max=256, help="Processes, each of which uses one core.")] = 1,
) -> None:
    """Serve chat to applications, also as OpenAI's API. Keys are in MODELYARD_GATEWAY_KEYS or `modelyard keys`."""
    from modelyard.gateway.server import serve
    from modelyard.installation import Installation
    from modelyard.traffic.keys import has_keys

    installation = Installation.load()
    has_stored_keys = has_keys(installation.database)
    keys = read_keys(os.environ.get(KEYS_VARIABLE, ""), host, has_stored_keys=has_stored_keys)
    progress.print(f"Database: {installation.database.name}", soft_wrap=True)
    with _listen(host, port) as listener:
        if not (keys or has_stored_keys):
            keys = [secrets.token_urlsafe(24)]
            progress.print(f"{KEYS_VARIABLE} is not set. The API key for this run: {keys[0]}", soft_wrap=True)
        address = f"[{host}]" if ":" in host else host
        progress.print(f"Listening on http://{address}:{listener.getsockname()[1]}")
        serve(installation, keys, listener, workers)


def read_keys(text: str, host: str, *, has_stored_keys: bool = False) -> list[str]:
    keys = re.findall(r"""[^\s,"'\[\]\ufeff]+""", text)  # It may be in quotes, or be a JSON list.
    is_weak = min(map(len, keys)) < MIN_KEY_LENGTH if keys else not has_stored_keys
    if is_weak and not is_loopback(host):
        raise BadInput(
            f"To listen on {host}, set {KEYS_VARIABLE} to API keys of at least {MIN_KEY_LENGTH} characters, "
            "with commas between them. `openssl rand -hex 24` makes one. Or leave it unset, "
            "and use `modelyard keys add`."
        )
    return keys


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
