"""A whole conversation as text, by a formatter's templates or by the model's own chat template."""

import io
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from modelyard.chat.conversation import Conversation
from modelyard.errors import BadInput
from modelyard.submissions.formatter import Formatter, fill

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MAX_PROMPT_CHARACTERS = 1 << 20
"""A template may repeat a text for each message, and tokenizing takes hundreds of bytes a character."""

Turn = tuple[str, str]


class TooLong(BadInput):
    def __init__(self) -> None:
        super().__init__(
            f"The template makes more than the limit of {MAX_PROMPT_CHARACTERS:,} characters. Fix it."
        )


def by_formatter(conversation: Conversation, formatter: Formatter) -> str:
    text = io.StringIO()
    for part in _filled(conversation, formatter):
        if text.tell() + len(part) > MAX_PROMPT_CHARACTERS:
            raise TooLong
        text.write(part)
    return text.getvalue()


def _filled(conversation: Conversation, formatter: Formatter) -> Iterator[str]:
    values = conversation.model_dump(exclude={"chat_history"})
    yield fill(formatter.memory_template, values)
    yield fill(formatter.prompt_template, values)
    for turn in conversation.chat_history:
        said = values | {"message": turn.message}
        if conversation.is_from_bot(turn):
            yield fill(formatter.bot_template, said)
        else:
            yield fill(formatter.user_template, said | {"user_name": conversation.speaker(turn)})
    yield fill(formatter.response_template, values)


def by_chat_template(conversation: Conversation, tokenizer: "PreTrainedTokenizerBase") -> str:
    system, turns = system_text(conversation), role_turns(conversation)
    try:
        opening = [("system", system)] if system else []
        text = apply_template(tokenizer, opening + (turns or [("user", "")]), to_answer=True)
        if system in text:
            return text
    except TooLong:
        raise
    except BadInput:
        pass
    # Some templates refuse a system turn, some drop it silently, and many want the user to speak first.
    return apply_template(tokenizer, strictly_alternating(system, turns), to_answer=True)


def system_text(conversation: Conversation) -> str:
    return "\n\n".join(filter(None, (conversation.memory.strip(), conversation.prompt.strip())))


def role_turns(conversation: Conversation) -> list[Turn]:
    turns = []
    for turn in conversation.chat_history:
        name = conversation.speaker(turn)
        is_guest = name not in (conversation.bot_name, conversation.user_name)
        role = "assistant" if name == conversation.bot_name else "user"
        turns.append((role, f"{name}: {turn.message}" if is_guest else turn.message))
    return turns


def strictly_alternating(system: str, turns: list[Turn]) -> list[Turn]:
    """The form that every chat template takes: the user first, then alternating, and no system turn."""
    runs = groupby([("user", system), *turns], key=lambda turn: turn[0])
    return [(role, "\n\n".join(text for _, text in run if text)) for role, run in runs]


def apply_template(
    tokenizer: "PreTrainedTokenizerBase", turns: list[tuple[str, Any]], *, to_answer: bool
) -> str:
    messages = [{"role": role, "content": content} for role, content in turns]
    try:
        # A reply has a few dozen tokens, which a reasoning model would spend before it began.
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=to_answer, enable_thinking=False
        )
    except TemplateError as error:
        raise BadInput(f"The model's chat template refuses this conversation: {error}") from None
    except Exception as error:  # A template is a program, and fails as one does.
        raise BadInput(f"The model's chat template is broken ({error!r:.200}). Fix it.") from None
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise TooLong
    return str(text)
