"""Pages as HTTP responses, also when something fails."""

import functools
import re
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from modelyard.errors import ModelyardError
from modelyard.gateway.failures import FAILURES, describe
from modelyard.web.access import may_call
from modelyard.web.pages.messages import prose
from modelyard.web.pages.rendering import render

MAX_CHOICES = 200
"""In a list of models to choose from."""

_HEADERS = {
    # Should a user's text ever slip through as markup, it could neither run nor load anything.
    # No other site may frame a page, or it could steer a click onto a button.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _root(request: Request) -> str:
    """Links are relative, so they hold under whatever prefix Airflow or a proxy adds."""
    return "../" * (request.scope["route"].path.count("/") - 1) or "./"


def page(request: Request, template: str, status: int = HTTPStatus.OK, /, **values: Any) -> HTMLResponse:
    root, may = _root(request), functools.partial(may_call, request)
    text = render(template, root=root, airflow=f"{root}../", may=may, **values)
    return HTMLResponse(text.encode(errors="replace"), status, _HEADERS)  # A model can emit half a character.


class PageRoute(APIRoute):
    """Shows a browser the login or a page where a script gets JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except (ModelyardError, HTTPException, RequestValidationError) as error:
                if "text/html" not in request.headers.get("accept", ""):
                    raise
                return _explain(request, *describe(error))

        return handle_or_explain


def _explain(request: Request, status: int, message: str) -> Response:
    if status == HTTPStatus.UNAUTHORIZED:
        back = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"{_root(request)}../api/v2/auth/login?{urlencode({'next': back})}")
    return page(
        request, "error", status, title=HTTPStatus(status).phrase, message=message.removeprefix("query.")
    )


def word_failures_for_pages(app: FastAPI) -> None:
    """A page's script says how it reaches the root of the pages, and then gets a failure as markup."""
    as_json = dict(app.exception_handlers)

    async def answer(kind: type[Exception], request: Request, error: Exception) -> Response:
        plain: Response = await as_json[kind](request, error)
        root = request.headers.get("modelyard-root", "")
        if not re.fullmatch(r"(\.\.?/)+", root):
            return plain
        status, message = describe(error)
        return JSONResponse({"markup": prose(message, root).encode(errors="replace").decode()}, status)

    for kind in FAILURES:
        app.add_exception_handler(kind, functools.partial(answer, kind))
