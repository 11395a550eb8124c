"""From a conversation to the tokens that the model reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from modelyard.chat.conversation import Conversation, Part
from modelyard.chat.escaping import Escaper
from modelyard.chat.layout import Layout
from modelyard.chat.reasoning import opened_by
from modelyard.chat.rendering import FormatterRenderer, Renderer, TooLong
from modelyard.chat.special import SpecialTokens, without_breaks
from modelyard.chat.templates import ChatTemplate
from modelyard.chat.truncation import count_dropped, shorten, truncated_parts
from modelyard.errors import BadInput
from modelyard.submissions.formatter import Formatter

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MESSAGES_ONLY = {
    "memory_template": "",
    "prompt_template": "",
    "bot_template": "{message}",
    "user_template": "{message}",
}


class ContextLengthExceeded(BadInput):
    """What must be in the prompt does not fit."""


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    """Sent instead of the text, so that the server adds no second BOS and counts as we did."""
    conversation: Conversation
    """What is left of it in the text."""
    dropped_messages: int
    truncated: list[Part]
    reasoning_tag: str
    """The tag with which the prompt opens the model's reasoning, if it does."""


class PromptBuilder:
    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", formatter: Formatter | Literal["tokenizer"]
    ) -> None:
        if formatter == "tokenizer" and not tokenizer.chat_template:
            raise BadInput(
                "formatter is 'tokenizer', but this model has no chat template. Choose another formatter."
            )
        self._formatter = None if formatter == "tokenizer" else formatter
        self._renderer: Renderer = (
            FormatterRenderer(self._formatter) if self._formatter else ChatTemplate(tokenizer)
        )
        self.special = SpecialTokens(tokenizer, f"{self._renderer.source}{tokenizer.chat_template}")
        # A chat template writes its own BOS.
        self._start = _start_tokens(tokenizer) if self._formatter else []

    @cached_property
    def layout(self) -> Layout:
        return Layout(self._renderer, self.special.pattern)

    @cached_property
    def _escaper(self) -> Escaper:
        return Escaper(self.layout, self.special.escape)

    def build(self, conversation: Conversation, max_tokens: int, *, truncate: bool = True) -> Prompt:
        """Old messages are dropped to fit. Only with `truncate` is anything else cut."""
        renderer, formatter = self._renderer, self._formatter

        def fits(part: Conversation) -> bool:
            try:
                return len(self._encode(self._render(part, renderer))) <= max_tokens
            except TooLong:
                return False

        by_message = not (truncate and formatter) or formatter.truncate_by_message
        kept = shorten(conversation, fits, by_message=by_message, truncate=truncate)
        if kept is None and not truncate:
            raise ContextLengthExceeded(
                f"This model's maximum context length is {max_tokens} tokens of input, and the instructions "
                "with the newest message need more. Shorten them, or resubmit with a higher max_input_tokens."
            )
        if kept is None and formatter:  # Even empty, the templates are too long.
            renderer = FormatterRenderer(formatter.model_copy(update=_MESSAGES_ONLY))
            kept = shorten(conversation, fits, by_message=by_message, truncate=True)
        if kept is None:
            raise ContextLengthExceeded(
                f"max_input_tokens is {max_tokens}, too few for the template that opens the reply. "
                "Raise it, or shorten the template or bot_name."
            )
        text = self._render(kept, renderer)
        if not (tokens := self._encode(text)):
            raise BadInput("The formatter leaves nothing of this conversation. Send a message.")
        truncated = truncated_parts(conversation, kept)
        if renderer is not self._renderer:
            truncated.append("templates")
        dropped = count_dropped(conversation, kept)
        return Prompt(without_breaks(text), tokens, kept, dropped, truncated, opened_by(text))

    def _render(self, conversation: Conversation, renderer: Renderer) -> str:
        return renderer.render(self._escaper.escape(conversation))

    def _encode(self, text: str) -> list[int]:
        tokens = self.special.encode(text)
        return tokens if tokens[:1] == self._start else self._start + tokens


def _start_tokens(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """The BOS, if this tokenizer adds one. Many that name one do not, and some also add an EOS."""
    first = tokenizer.encode("a")[:1]
    return first if first == [tokenizer.bos_token_id] else []
