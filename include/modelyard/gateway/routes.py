"""The chat route, and the dependencies that all routes share."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from modelyard.chat.conversation import Conversation, Reply
from modelyard.chat.opening import open_for_user
from modelyard.chat.path import Chat
from modelyard.errors import BadInput, Conflict, Missing, ModelyardError
from modelyard.installation import Installation
from modelyard.submissions.status import NotFound

router = APIRouter(tags=["chat"])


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


async def find_chat(installation: Installation, name: str) -> Chat:
    """Looked up for each request, so that no replica holds on to a model that has gone."""
    try:
        return await asyncio.to_thread(open_for_user, installation, possible_id(name))
    except (Missing, Conflict):
        raise
    except BadInput as error:  # Such as a missing tokenizer, which the caller cannot fix.
        raise ModelyardError(str(error)) from None


@router.post("/api/submissions/{submission_id}/chat")
async def chat(
    installation: CurrentInstallation, submission_id: SubmissionId, conversation: Conversation
) -> Reply:
    """Continue a conversation with a deployed model."""
    return await (await find_chat(installation, submission_id)).reply(conversation)
