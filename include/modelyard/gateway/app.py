"""The gateway's application: every route but /health needs an API key."""

import hmac
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from modelyard import __version__
from modelyard.chat.prompt import ContextLengthExceeded
from modelyard.gateway import openai, routes
from modelyard.gateway.failures import answer_failures
from modelyard.gateway.limits import BodyLimit
from modelyard.installation import Installation

HEALTH = "/health"


def create_app(installation: Installation, keys: Collection[str]) -> FastAPI:
    app = FastAPI(title="Modelyard gateway", version=__version__, docs_url=None, redoc_url=None)
    app.state.load_installation = lambda: installation
    app.include_router(routes.router)
    app.include_router(openai.router)
    app.add_api_route(HEALTH, health)
    app.add_middleware(BodyLimit)
    app.add_middleware(RequireKey, keys=keys)
    answer_failures(app, error_body)
    app.add_exception_handler(ContextLengthExceeded, _answer_too_long)
    return app


async def health() -> dict[str, str]:
    """Does not check the database: restarting the gateway would not fix an outage there."""
    return {"status": "ok"}


def error_body(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    """In OpenAI's form, which its clients show to the user."""
    kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


async def _answer_too_long(_: Request, error: Exception) -> JSONResponse:
    status = HTTPStatus.BAD_REQUEST
    return JSONResponse(error_body(status, str(error), "context_length_exceeded"), status)


class RequireKey:
    """A middleware, so that it covers routes yet to be written and comes before any body is read."""

    def __init__(self, app: ASGIApp, keys: Collection[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys if key]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == HEALTH or self._has_key(Headers(scope=scope)):
            return await self._app(scope, receive, send)
        status = HTTPStatus.UNAUTHORIZED
        message = "Send one of the gateway's keys as `Authorization: Bearer KEY`."
        refusal = JSONResponse(error_body(status, message), status, {"WWW-Authenticate": "Bearer"})
        return await refusal(scope, receive, send)

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        key = given.strip().encode("latin-1")
        return scheme.lower() == "bearer" and any(hmac.compare_digest(key, each) for each in self._keys)
