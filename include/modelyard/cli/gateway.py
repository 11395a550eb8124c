"""`modelyard gateway`: chat for applications, apart from Airflow."""

import contextlib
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
) -> None:
    """Serve chat to applications, also as OpenAI's API. MODELYARD_GATEWAY_KEYS holds the API keys."""
    import uvicorn

    from modelyard.gateway.app import create_app
    from modelyard.installation import Installation

    keys = read_keys(os.environ.get(KEYS_VARIABLE, ""), host)
    installation = Installation.load()
    progress.print(f"Database: {installation.database.name}", soft_wrap=True)  # Opened now, to fail now.
    with _listen(host, port) as listener:
        if not keys:
            keys = [secrets.token_urlsafe(24)]
            progress.print(f"{KEYS_VARIABLE} is not set. The API key for this run: {keys[0]}", soft_wrap=True)
        address = f"[{host}]" if ":" in host else host
        progress.print(f"Listening on http://{address}:{listener.getsockname()[1]}")
        # Longer than a load balancer's usual 60 s, or it would reuse connections that we have just closed.
        config = uvicorn.Config(create_app(installation, keys), timeout_keep_alive=75, ws="none")
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def read_keys(text: str, host: str) -> list[str]:
    keys = re.findall(r"""[^\s,"'\[\]\ufeff]+""", text)  # It may be in quotes, or be a JSON list.
    if not is_loopback(host) and min(map(len, keys), default=0) < MIN_KEY_LENGTH:
        raise BadInput(
            f"To listen on {host}, set {KEYS_VARIABLE} to API keys of at least {MIN_KEY_LENGTH} characters, "
            "with commas between them. `openssl rand -hex 24` makes one."
        )
    return keys


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from None
