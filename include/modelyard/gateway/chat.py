"""The gateway's chat route. Airflow serves the same one, from `web.chat`."""

from collections.abc import Callable

from fastapi import APIRouter, Request

from modelyard.chat.conversation import Conversation, Reply
from modelyard.chat.path import Chat
from modelyard.gateway.disconnects import while_connected
from modelyard.gateway.visits import grant_of, visit_of
from modelyard.gateway.worker import worker_of

router = APIRouter(tags=["chat"])


@router.post("/api/submissions/{submission_id}/chat")
async def chat(http: Request, submission_id: str, conversation: Conversation) -> Reply:
    """Continue a conversation with a deployed model."""
    visit = visit_of(http.scope)

    async def get_reply(chat: Chat, _: Callable[[], None]) -> Reply:
        sampler = await chat.sampler(conversation)
        visit.input_tokens = len(sampler.prompt.tokens)
        reply = await chat.best_of(sampler)
        visit.output_tokens = reply.output_tokens
        return reply

    async with while_connected(http.receive):
        return await worker_of(http).answer(submission_id, grant_of(http.scope), visit, get_reply)
