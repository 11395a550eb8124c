"""The application that Airflow mounts at /modelyard."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request

from modelyard import __version__
from modelyard.actor import acting_as, current_actor
from modelyard.gateway.failures import answer_failures
from modelyard.gateway.limits import BodyLimit
from modelyard.installation import Installation
from modelyard.lifecycle.dispatch import Runs
from modelyard.web import (
    ab_tests,
    battles,
    chat,
    costs,
    evaluations,
    feedback,
    keys,
    leaderboard,
    names,
    operations,
    submissions,
)
from modelyard.web.access import MayTrigger, every_right, refuse_cross_site_changes
from modelyard.web.pages import costs as cost_pages
from modelyard.web.pages import evaluations as evaluation_pages
from modelyard.web.pages import form, health, talk
from modelyard.web.pages import leaderboard as leaderboard_pages
from modelyard.web.pages import releases as release_pages
from modelyard.web.pages import routes as pages
from modelyard.web.pages.responses import word_failures_for_pages

PREFIX = "/modelyard"
ROUTERS = (
    submissions.router,
    chat.router,
    feedback.router,
    battles.router,
    leaderboard.router,
    operations.router,
    evaluations.router,
    names.router,
    keys.router,
    ab_tests.router,
    costs.router,
    pages.router,
    leaderboard_pages.router,
    release_pages.router,
    cost_pages.router,
    evaluation_pages.router,
    form.router,
    talk.router,
    health.router,
)


def create_app(
    authorize: Callable[..., str | None],
    load_installation: Callable[[], Installation],
    runs: Runs | None = None,
    rights: Callable[..., Awaitable[MayTrigger]] = every_right,
) -> FastAPI:
    """`authorize` is a dependency of every route, and returns the user's name.

    It does not reach a `mount`, so use none. Only the operations need `runs`, and the submit form needs it to
    be `Intakes` too. `rights` is a dependency that tells the pages which changes `authorize` would let through.
    """

    # Async, so that it runs in the request's own context, of which the route's thread gets a copy.
    async def act_as_user(user: Annotated[str | None, Depends(authorize)]) -> AsyncIterator[None]:
        with acting_as(user or current_actor()):
            yield

    async def note_rights(request: Request, may_trigger: Annotated[MayTrigger, Depends(rights)]) -> None:
        request.state.may_trigger = may_trigger

    app = FastAPI(
        title="Modelyard",
        version=__version__,
        dependencies=[Depends(act_as_user), Depends(note_rights), Depends(refuse_cross_site_changes)],
        openapi_url=None,  # FastAPI's own route for it would skip the dependencies.
    )
    # At the first request, so that a mistake in our settings cannot keep Airflow's server from starting.
    app.state.load_installation = functools.cache(load_installation)
    app.state.runs = runs
    for router in ROUTERS:
        app.include_router(router)

    @app.get("/openapi.json", include_in_schema=False)
    def describe() -> dict[str, Any]:
        return app.openapi() | {"servers": [{"url": "."}]}

    app.add_middleware(BodyLimit, except_for=battles.IMPORT_PATH)
    answer_failures(app, lambda _, message: {"detail": message})
    word_failures_for_pages(app)
    return app
