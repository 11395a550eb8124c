"""What a request may change: nothing from another site's page, and otherwise what its user may."""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from fastapi import HTTPException, Request

from modelyard.orchestration.rights import dag_to_trigger

READING = frozenset({"GET", "HEAD"})

MayTrigger = Callable[[str], bool]
"""Whether the user may trigger the DAG with this id."""


async def every_right() -> MayTrigger:
    return lambda _: True


def may_call(request: Request, call: str) -> bool:
    """Whether the request's user has the right that a route needs. `call` is such as "POST api/keys"."""
    method, path = call.split()
    route = next(
        each for each in request.app.routes if method in each.methods and each.path_regex.match(f"/{path}")
    )
    may_trigger: MayTrigger | None = getattr(request.state, "may_trigger", None)  # None if login failed.
    return may_trigger is not None and may_trigger(dag_to_trigger(route.openapi_extra))


def is_cross_site(headers: Mapping[str, str]) -> bool:
    """Browsers say where a request comes from, and pages cannot alter that. Other clients say nothing."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Over plain HTTP, and in old browsers, there is only the origin.
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


async def refuse_cross_site_changes(request: Request) -> None:
    if request.method not in READING and is_cross_site(request.headers):
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            "This request came from another site's page. Make it from Airflow's own pages, or from a script.",
        )
