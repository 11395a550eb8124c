"""The commands that act on one submission, such as `protect`, `redeploy`, `scale` and `teardown`."""

from collections.abc import Callable
from typing import Annotated

import typer

from modelyard.cli.connection import AirflowUrl, api_to_act_on
from modelyard.cli.output import Json, console, print_json, printable, warn
from modelyard.cli.records import SubmissionId
from modelyard.cli.summary import finish_with
from modelyard.lifecycle.requests import (
    BUILDING,
    DESCRIPTIONS,
    RESUBMIT,
    Action,
    NewTarget,
    ProtectionRequest,
    Scaling,
    command_to_end,
)
from modelyard.submissions.figures import protection, serving
from modelyard.submissions.gates import why_not_passed
from modelyard.submissions.record import OperationResult
from modelyard.typed import Typed, parse

Wait = Annotated[bool, typer.Option(help="Wait until the work is done. Without an Airflow it always does.")]


def protect(
    submission_id: SubmissionId,
    reason: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it ends, in UTC: 2030-01-31 or 2030-01-31T18:00.")
    ] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Keep a serving model from being deactivated."""
    request = parse(ProtectionRequest, reason=reason, until=until)
    _operate("protect", submission_id, url, as_json, body=request)


def unprotect(submission_id: SubmissionId, url: AirflowUrl = None, as_json: Json = False) -> None:
    """End a protection. That of a running A/B test or of a promoted name stays."""
    if left := _operate("unprotect", submission_id, url, as_json).protections:
        commands = " and ".join(f"`modelyard {command_to_end(each.holder)}`" for each in left)
        warn(f"It stays protected until {commands}.")


def resubmit(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Submit the same again, under the next version."""
    _operate(RESUBMIT, submission_id, url, as_json, wait=wait)


def add_target(
    submission_id: SubmissionId,
    target: Annotated[str, typer.Argument(help="A pool, such as mi300x.")],
    wait: Wait = True,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Build and profile a submission for another pool. Its live service is not touched."""
    _operate(Action.ADD_TARGET, submission_id, url, as_json, body=parse(NewTarget, target=target), wait=wait)


def scale(
    submission_id: SubmissionId,
    replicas: Annotated[int, typer.Argument(metavar="N", help="How many replicas.")],
    wait: Wait = True,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Set how many replicas serve a model. None restarts, and no request fails."""
    _operate(Action.SCALE, submission_id, url, as_json, body=parse(Scaling, replicas=replicas), wait=wait)


def command_for(action: Action) -> Callable[..., None]:
    """For the actions that take nothing but an id."""

    def command(
        submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
    ) -> None:
        _operate(action, submission_id, url, as_json, wait=wait)

    command.__doc__ = DESCRIPTIONS[action]
    return command


def _operate(
    action: str,
    submission_id: str,
    url: str | None,
    as_json: bool,
    *,
    body: Typed | None = None,
    wait: bool = True,
) -> OperationResult:
    with api_to_act_on(url) as api:
        result, end = api.operate(action, submission_id, body, wait=wait)
    # A repeat has no run to wait for, and fails all the same if the model has stopped since.
    must_serve = action in (Action.REDEPLOY, RESUBMIT) and bool(end or result.status != "pending")
    failure = why_not_passed(result, green=not end or end.green, must_serve=must_serve)
    if failure or (end and action in BUILDING):
        finish_with(result, failure=failure, as_json=as_json, log=end.log if end else None)
    elif as_json:
        print_json(result)
    else:
        same = "" if result.changed or result.run else " Nothing changed."
        console.print(f"{result.submission_id} is {result.status}.{same}", soft_wrap=True)
        if action == Action.SCALE:
            console.print(f"Replicas asked for: {result.replicas}. Serving: {serving(result)}.")
        for hold in result.protections:
            console.print(f"Protection: {printable(protection(hold))}", soft_wrap=True)
    return result
