"""A conversation as text, by a formatter's templates."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from modelyard.chat.conversation import Conversation
from modelyard.errors import BadInput
from modelyard.submissions.formatter import Formatter, fill

MAX_PROMPT_CHARACTERS = 1 << 20
"""A template may repeat a text for each message, and tokenizing takes hundreds of bytes a character."""


class TooLong(BadInput):
    def __init__(self) -> None:
        super().__init__(
            f"The template makes more than the limit of {MAX_PROMPT_CHARACTERS:,} characters. Fix it."
        )


class Renderer(Protocol):
    @property
    def source(self) -> str:
        """The text of its templates."""

    def render(self, conversation: Conversation, *, to_answer: bool = True) -> str:
        """With `to_answer`, the text ends by opening the bot's turn."""


@dataclass(frozen=True)
class FormatterRenderer:
    formatter: Formatter

    @property
    def source(self) -> str:
        return "".join(self.formatter.model_dump(exclude={"truncate_by_message"}).values())

    def render(self, conversation: Conversation, *, to_answer: bool = True) -> str:
        text = io.StringIO()
        for part in self._parts(conversation, to_answer):
            if text.tell() + len(part) > MAX_PROMPT_CHARACTERS:
                raise TooLong
            text.write(part)
        return text.getvalue()

    def _parts(self, conversation: Conversation, to_answer: bool) -> Iterator[str]:
        formatter, values = self.formatter, vars(conversation)
        yield fill(formatter.memory_template, values)
        yield fill(formatter.prompt_template, values)
        for turn in conversation.chat_history:
            if conversation.is_from_bot(turn):
                yield fill(formatter.bot_template, values | {"message": turn.message})
            else:
                is_named = "{user_name}" in formatter.user_template
                message = turn.message if is_named else conversation.attributed(turn)
                said = {"user_name": conversation.speaker(turn), "message": message}
                yield fill(formatter.user_template, values | said)
        if to_answer:
            yield fill(formatter.response_template, values)
