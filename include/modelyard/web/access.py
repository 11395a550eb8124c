"""Keep another site's page from making a logged-in browser change anything."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import HTTPException, Request

READING = frozenset({"GET", "HEAD"})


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
