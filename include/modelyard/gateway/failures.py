"""From an exception to an HTTP status and one sentence."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, cast

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from modelyard.chat.client import ServiceError
from modelyard.chat.prompt import ContextLengthExceeded
from modelyard.chat.sandbox import TemplateStopped
from modelyard.errors import BadInput, Conflict, Missing, ModelyardError
from modelyard.typed import explain

log = logging.getLogger(__name__)

CLIENT_LEFT = 499  # As nginx logs it. Nobody receives it.


class TooManyRequests(ModelyardError):
    def __init__(self, message: str, *, retry_after: int) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(retry_after)}


class Overloaded(TooManyRequests):
    """The model has as many requests under way as it may."""


class RateLimited(TooManyRequests):
    """The key has used up its requests for now."""


FAILURES = (ModelyardError, HTTPException, RequestValidationError, ClientDisconnect)
_CODES: dict[type[Exception], str] = {
    ContextLengthExceeded: "context_length_exceeded",
    Overloaded: "model_overloaded",
    RateLimited: "rate_limit_exceeded",
}
STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: CLIENT_LEFT,
    TooManyRequests: HTTPStatus.TOO_MANY_REQUESTS,
    Missing: HTTPStatus.NOT_FOUND,
    Conflict: HTTPStatus.CONFLICT,
    BadInput: HTTPStatus.BAD_REQUEST,
    TemplateStopped: HTTPStatus.BAD_GATEWAY,
    ServiceError: HTTPStatus.BAD_GATEWAY,
    ModelyardError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def answer_failures(app: FastAPI, body: Callable[[int, str], dict[str, Any]]) -> None:
    """Make `app` answer each failure with `body(status, message)`."""

    async def answer(request: Request, error: Exception) -> JSONResponse:
        status, message = describe(error)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            log.warning("%s %r failed: %s", request.method, request.url.path, message)
        return JSONResponse(body(status, message), status, getattr(error, "headers", None))

    for kind in FAILURES:
        app.add_exception_handler(kind, answer)


def error_body(status: int, message: str, error: Exception | None = None) -> dict[str, Any]:
    """In OpenAI's form, which its clients show to the user."""
    kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
    code = _CODES.get(type(error)) if error else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def describe(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return HTTPStatus.UNPROCESSABLE_ENTITY, _explain_request(error)
    return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), str(error)


def _explain_request(error: RequestValidationError) -> str:
    finding = error.errors()[0]
    if finding["type"] == "json_invalid":
        return f"The body is not JSON: {finding['ctx']['error']} at character {finding['loc'][1]}."
    if isinstance(finding.get("input"), bytes):
        return "The body is not marked as JSON. Send it with `Content-Type: application/json`."
    return explain(cast(ValidationError, error)).removeprefix("body.")
