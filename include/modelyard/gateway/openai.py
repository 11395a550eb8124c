"""OpenAI's chat completions API."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from modelyard.chat.conversation import Reply
from modelyard.chat.opening import serving_since
from modelyard.errors import BadInput
from modelyard.gateway.openai_request import ChatRequest, StreamOptions
from modelyard.gateway.routes import CurrentInstallation, find_chat
from modelyard.typed import explain

Json = dict[str, Any]

DROPPED_HEADER = "x-modelyard-dropped-messages"

router = APIRouter(prefix="/v1", tags=["OpenAI"])


@router.get("/models")
def list_models(installation: CurrentInstallation) -> Json:
    """The submissions that are serving, and the names that point at them."""
    models = [
        {"id": name, "object": "model", "created": int(at.timestamp()), "owned_by": "modelyard"}
        for name, at in serving_since(
            installation.database, installation.settings.family_friendly.minimum
        ).items()
    ]
    return {"object": "list", "data": models}


@router.post("/chat/completions")
async def complete_chat(installation: CurrentInstallation, request: ChatRequest) -> Response:
    """The best of the submission's `best_of` replies. `model` is a submission's id or a promoted name."""
    chat = await find_chat(installation, request.model)
    try:
        conversation = request.conversation((await chat.prepare()).omitted)
        params = request.override(chat.generation_params)
    except ValidationError as error:
        raise BadInput(explain(error)) from None
    reply = await chat.reply(conversation, params, truncate=False, seed=request.seed)
    headers = {DROPPED_HEADER: str(reply.dropped_messages)}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.model}
    if not request.stream:
        choice = _choice(reply.candidates[0].finish_reason, message=_message(reply))
        body = head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
        return JSONResponse(body, headers=headers)
    # The winner is known only when every candidate has ended, so the stream has nothing to send sooner.
    head["object"] = "chat.completion.chunk"
    events = [json.dumps(head | chunk) for chunk in _chunks(reply, request.stream_options or StreamOptions())]
    stream = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Response(stream, headers=headers, media_type="text/event-stream")


def _chunks(reply: Reply, options: StreamOptions) -> Iterator[Json]:
    yield {"choices": [_choice(None, delta=_message(reply))]}
    yield {"choices": [_choice(reply.candidates[0].finish_reason, delta={})]}
    if options.include_usage:
        yield {"choices": [], "usage": _usage(reply)}


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, "finish_reason": finish_reason, "logprobs": None} | content


def _message(reply: Reply) -> Json:
    reasoning = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    return {"role": "assistant", "content": reply.model_output} | reasoning


def _usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
