"""A request to OpenAI's chat completions API. A field that would change the reply is honoured or refused."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from modelyard.chat.conversation import MAX_CHARACTERS, MAX_MESSAGES, Conversation, Name
from modelyard.chat.prompt import ContextLengthExceeded
from modelyard.errors import BadInput
from modelyard.submissions.schema import SAMPLING, GenerationParams

_OVERRIDES = (*SAMPLING, "stop", "max_tokens", "max_completion_tokens")
_AS_IN_VLLM = "Not OpenAI's: as in vLLM."


class _Strict(BaseModel):
    model_config = ConfigDict(extra="allow")

    IGNORED: ClassVar[tuple[str, ...]] = ()
    """Fields that cannot change the reply."""
    NEUTRAL: ClassVar[dict[str, list[object]]] = {}
    """Fields that we do not support, with the values that ask for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for name in given.keys() - cls.__pydantic_fields__.keys():
                if name not in cls.IGNORED and given[name] not in [None, *cls.NEUTRAL.get(name, [])]:
                    raise ValueError(f"`{name[:60]}` is not supported. Leave it out.")
            parts = given.get("content")
            if isinstance(parts, list) and any(
                isinstance(part, dict) and "text" not in part for part in parts
            ):
                raise ValueError("content may hold only text. Leave out images, audio and files.")
        return given


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(_Strict):
    # Clients send a reply back as they got it.
    IGNORED = ("annotations", "cache_control", "parsed", "reasoning", "reasoning_content")
    NEUTRAL: ClassVar = {"tool_calls": [[]], "refusal": [""], "prefix": [False]}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: Name | None = None

    @property
    def is_turn(self) -> bool:
        return self.role in ("user", "assistant")

    @property
    def text(self) -> str:
        text = (
            self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        )
        return f"{self.name}: {text}" if self.name and not self.is_turn else text


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(_Strict):
    IGNORED = (
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    )
    NEUTRAL: ClassVar = {
        "function_call": ["none", "auto"],
        "functions": [[]],
        "logit_bias": [{}],
        "logprobs": [False],
        "modalities": [["text"]],
        "n": [1],
        "reasoning_effort": ["none"],
        "response_format": [{"type": "text"}],
        "tool_choice": ["none", "auto"],
        "tools": [[]],
        "top_logprobs": [0],
        "verbosity": ["medium"],
    }

    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = Field(None, description=_AS_IN_VLLM)
    min_p: float | None = Field(None, description=_AS_IN_VLLM)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = Field(None, description=_AS_IN_VLLM)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    bot_name: Name | None = Field(None, description="Not OpenAI's: the assistant's name.")
    user_name: Name | None = Field(None, description="Not OpenAI's: the user's name.")

    def conversation(self, omitted: Collection[str]) -> Conversation:
        """`omitted` are the parts of a conversation that the model's formatter has no place for."""
        if (size := sum(len(each.text) for each in self.messages)) > MAX_CHARACTERS:
            raise ContextLengthExceeded(
                f"The messages have {size:,} characters and the limit is {MAX_CHARACTERS:,}. Send fewer."
            )
        turns = [each for each in self.messages if each.is_turn]
        assistants = [each.name for each in turns if each.role == "assistant" and each.name]
        bot_name = self.bot_name or next(reversed(assistants), None)
        senders = {"assistant": bot_name or "Bot", "user": self.user_name or "User"}
        conversation = Conversation.model_validate(
            self._instructions(bot_name, omitted)
            | {"bot_name": senders["assistant"], "user_name": senders["user"]}
            | {
                "chat_history": [
                    {"sender": each.name or senders[each.role], "message": each.text} for each in turns
                ]
            }
        )
        speakers = {
            (given.role, given.name): turn
            for given, turn in zip(turns, conversation.chat_history, strict=True)
        }
        for (role, name), turn in speakers.items():
            other = senders["assistant" if role == "user" else "user"]
            if conversation.speaker(turn) == other:
                raise BadInput(f"The name {name!r} stands for the other role, not {role}. Change it.")
            if ("bot messages" if conversation.is_from_bot(turn) else "user messages") in omitted:
                raise _no_place_for(role)
        return conversation

    def _instructions(self, bot_name: str | None, omitted: Collection[str]) -> dict[str, str]:
        """The first system message is the memory, and any others are the prompt."""
        texts = [each.text for each in self.messages if not each.is_turn]
        places = [place for place in ("memory", "prompt") if place not in omitted]
        if bot_name and "bot_name" in omitted:
            texts.append(f"The assistant's name is {bot_name}.")
        if self.user_name and "user_name" in omitted:
            texts.append(f"The user's name is {self.user_name}.")
        if any(texts) and not places:
            raise _no_place_for("system")
        if len(places) == 2:
            return {"memory": "".join(texts[:1]), "prompt": "\n".join(texts[1:])}
        return dict.fromkeys(places, "\n".join(texts))

    def override(self, params: GenerationParams) -> GenerationParams:
        """A request can shorten a reply but not lengthen it: the service was sized for the submission."""
        if self.model_fields_set.isdisjoint(_OVERRIDES):
            return params
        limits = (params.max_output_tokens, self.max_tokens, self.max_completion_tokens)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return GenerationParams.model_validate(
            params.model_dump()
            | self.model_dump(include=set(SAMPLING), exclude_none=True)
            | {"max_output_tokens": min(filter(None, limits))}
            | {"stopping_words": [*(params.stopping_words or []), *filter(None, stops)]}
        )


def _no_place_for(role: str) -> BadInput:
    return BadInput(
        f"This model's formatter has no place for {role} messages. Leave them out, or resubmit with another."
    )
