"""Who may call the engine: no web page, and with a token set, only those who send it."""

import secrets
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from modelyard.endpoint import is_loopback
from modelyard.platforms.local.engine.protocol import RequestError

# As with vLLM's --api-key, probes and Prometheus need no token.
OPEN_PATHS = ("/health", "/metrics")
# An HTML form can send these as it likes. Its third type, which is also curl's default, cannot hold JSON.
FORM_TYPES = ("text/plain", "multipart/form-data")


def access_control(token: str | None, *, on_loopback: bool) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        _refuse_web_pages(request, on_loopback)
        if token and request.path not in OPEN_PATHS:
            _require_token(request, token)
        return await handler(request)

    return check


def _refuse_web_pages(request: web.Request, on_loopback: bool) -> None:
    if "Origin" in request.headers:
        message = "The engine does not answer web pages. Call it from a program, or use the gateway."
        raise RequestError(message, None, HTTPStatus.FORBIDDEN, "PermissionDeniedError")
    # A page whose DNS name was pointed at 127.0.0.1 sends that name, and no Origin with a GET.
    if on_loopback and not is_loopback(request.url.host or ""):
        message = "The Host header names another machine. Call the engine as 127.0.0.1 or localhost."
        raise RequestError(message, None, HTTPStatus.FORBIDDEN, "PermissionDeniedError")
    if request.content_type in FORM_TYPES:
        message = f"Send the body as application/json, not {request.content_type}."
        raise RequestError(message, None, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)


def _require_token(request: web.Request, token: str) -> None:
    scheme, _, sent = request.headers.get("Authorization", "").partition(" ")
    matches = secrets.compare_digest(sent.encode(errors="replace"), token.encode())
    if scheme.lower() != "bearer" or not matches:
        message = "Send the service_token that the engine was started with, as `Authorization: Bearer TOKEN`."
        raise RequestError(message, None, HTTPStatus.UNAUTHORIZED, "AuthenticationError")
