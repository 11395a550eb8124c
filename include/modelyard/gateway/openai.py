"""OpenAI's chat completions API."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal, Self

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from modelyard.chat.conversation import MAX_MESSAGES, Conversation, Reply
from modelyard.errors import BadInput
from modelyard.gateway.routes import CurrentInstallation, find_chat
from modelyard.lifecycle import names
from modelyard.submissions import submissions
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.status import SERVING
from modelyard.typed import explain

Json = dict[str, Any]

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty")
# To ignore one of these would be to answer another question. The values are those that ask for nothing.
UNSUPPORTED: Json = {
    "audio": None,
    "functions": [],
    "logit_bias": {},
    "logprobs": False,
    "n": 1,
    "response_format": {"type": "text"},
    "tools": [],
}

router = APIRouter(prefix="/v1", tags=["OpenAI"])


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    @model_validator(mode="before")
    @classmethod
    def _refuse_all_but_text(cls, given: Any) -> Any:
        parts = given.get("content") if isinstance(given, dict) else None
        if isinstance(parts, list) and any(isinstance(part, dict) and "text" not in part for part in parts):
            raise ValueError("content may hold only text. Leave out images, audio and files.")
        return given

    @property
    def text(self) -> str:
        return (
            self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        )


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = Field(None, description="Not OpenAI's: as in vLLM.")
    min_p: float | None = Field(None, description="Not OpenAI's: as in vLLM.")
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    bot_name: str = Field("Bot", description="Not OpenAI's: the assistant's name in the formatter.")
    user_name: str = Field("User", description="Not OpenAI's: the user's name in the formatter.")

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name in UNSUPPORTED and value not in (None, UNSUPPORTED[name]):
                raise ValueError(f"`{name}` is not supported. Leave it out.")
        return self

    def conversation(self) -> Conversation:
        """The first system message is the memory, and any others are the prompt."""
        senders = {"user": self.user_name, "assistant": self.bot_name}
        memory, *prompt = [each.text for each in self.messages if each.role not in senders] or [""]
        history = [
            {"sender": senders[each.role], "message": each.text}
            for each in self.messages
            if each.role in senders
        ]
        speakers = self.model_dump(include={"bot_name", "user_name"})
        return Conversation.model_validate(
            speakers | {"memory": memory, "prompt": "\n".join(prompt), "chat_history": history}
        )

    def override(self, params: GenerationParams) -> GenerationParams:
        """A request can shorten a reply but not lengthen it: the service was sized for the submission."""
        limits = (params.max_output_tokens, self.max_tokens, self.max_completion_tokens)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return GenerationParams.model_validate(
            params.model_dump()
            | self.model_dump(include=set(SAMPLING), exclude_none=True)
            | {"max_output_tokens": min(filter(None, limits))}
            | {"stopping_words": [*params.stopping_words, *filter(None, stops)]}
        )


@router.get("/models")
def list_models(installation: CurrentInstallation) -> Json:
    """The submissions that are serving, and the names that point at them."""
    since = {
        each.submission_id: each.status_at for each in submissions.load_all(installation.database, SERVING)
    }
    since |= {
        each.name: each.at for each in names.all_names(installation.database) if each.submission_id in since
    }
    models = [
        {"id": name, "object": "model", "created": int(at.timestamp()), "owned_by": "modelyard"}
        for name, at in since.items()
    ]
    return {"object": "list", "data": models}


@router.post("/chat/completions")
async def complete_chat(installation: CurrentInstallation, request: ChatRequest) -> Response:
    """The best of the submission's `best_of` replies. `model` is a submission's id or a promoted name."""
    chat = await find_chat(installation, request.model)
    try:
        conversation, params = request.conversation(), request.override(chat.generation_params)
    except ValidationError as error:
        raise BadInput(explain(error)) from None
    reply = await chat.reply(conversation, params)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.model}
    if not request.stream:
        choice = _choice(reply.candidates[0].finish_reason, message=_message(reply))
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)})
    # The winner is known only when every candidate has ended, so the stream has nothing to send sooner.
    head["object"] = "chat.completion.chunk"
    events = [json.dumps(head | chunk) for chunk in _chunks(reply, request.stream_options or StreamOptions())]
    return Response(
        "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), media_type="text/event-stream"
    )


def _chunks(reply: Reply, options: StreamOptions) -> Iterator[Json]:
    yield {"choices": [_choice(None, delta=_message(reply))]}
    yield {"choices": [_choice(reply.candidates[0].finish_reason, delta={})]}
    if options.include_usage:
        yield {"choices": [], "usage": _usage(reply)}


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, "finish_reason": finish_reason, "logprobs": None} | content


def _message(reply: Reply) -> Json:
    return {"role": "assistant", "content": reply.model_output}


def _usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
