"""The dependencies that routes share."""

from typing import Annotated

from fastapi import Depends, Request

from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.submissions.status import NotFound


def _installation(request: Request) -> Installation:
    try:
        installation: Installation = request.app.state.load_installation()
        _ = installation.database
    except ModelyardError as error:  # Bad settings are the server's fault, not the request's.
        raise ModelyardError(str(error)) from None
    return installation


def possible_id(submission_id: str) -> str:
    if not submission_id.isprintable():  # PostgreSQL fails on a NUL rather than find nothing.
        raise NotFound(submission_id)
    return submission_id


CurrentInstallation = Annotated[Installation, Depends(_installation)]
SubmissionId = Annotated[str, Depends(possible_id)]
