"""Chat for the pages and the command. Applications use the gateway."""

import asyncio

from fastapi import APIRouter, Request

from modelyard.chat.conversation import Conversation, Reply
from modelyard.errors import BadInput, Conflict, Missing, ModelyardError
from modelyard.gateway.disconnects import while_connected
from modelyard.gateway.routes import CurrentInstallation, SubmissionId

router = APIRouter(tags=["chat"])


@router.post("/api/submissions/{submission_id}/chat")
async def chat(
    http: Request, installation: CurrentInstallation, submission_id: SubmissionId, conversation: Conversation
) -> Reply:
    """Continue a conversation with a deployed model."""
    minimum = installation.settings.family_friendly.minimum
    try:
        opened = await asyncio.to_thread(installation.chats.open_for_user, submission_id, minimum)
    except (Missing, Conflict):
        raise
    except BadInput as error:  # Such as a missing tokenizer, which the caller cannot fix.
        raise ModelyardError(str(error)) from None
    async with while_connected(http.receive):
        return await opened.reply(conversation)
