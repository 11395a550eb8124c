"""The reaper's look at a serving model, which also covers those that get no traffic."""

from http import HTTPStatus

import httpx

from modelyard.db.tables import now
from modelyard.platforms.interface import State
from modelyard.services import uses
from modelyard.services.services import Services
from modelyard.submissions import health

_TIMEOUT_SECONDS = 20
_FAILING = (
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


def check_health(services: Services, submission_id: str) -> None:
    if cause := _why_unhealthy(services, submission_id):
        health.report_unhealthy(services.database, submission_id, cause, now())
    else:
        health.report_healthy(services.database, submission_id)


def _why_unhealthy(services: Services, submission_id: str) -> str | None:
    found = services.readiness(services.for_chat(submission_id))
    if found.state in (State.FAILED, State.ABSENT):
        return found.detail
    # Asked even while it is starting: in an update, the pods of the previous spec still answer.
    for use in uses.active(services.database, submission_id, uses.FOR_CHAT):
        if silence := _why_silent(services, use):
            return silence if found.state == State.READY else found.detail
    return None


def _why_silent(services: Services, use: uses.Use) -> str | None:
    if not use.url:
        return f"Service {use.service_name} has no address."
    headers = dict(services.connections.service_headers)
    try:
        answer = httpx.get(f"{use.url}/health", headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=False)
    except httpx.HTTPError as error:
        return f"Service {use.service_name} does not answer at {use.url} ({type(error).__name__})."
    if answer.status_code in _FAILING:
        return f"Service {use.service_name} answers {answer.status_code} at {use.url}/health."
    return None
