"""From a conversation to the tokens that the model reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from modelyard.chat.conversation import Conversation
from modelyard.chat.special import SpecialTokens, without_breaks
from modelyard.chat.templates import TooLong, by_chat_template, by_formatter
from modelyard.chat.truncation import shorten
from modelyard.errors import BadInput
from modelyard.submissions.formatter import Formatter

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    """Sent instead of the text, so that the server adds no second BOS and counts as we did."""
    conversation: Conversation
    """What is left of it in the text."""


class PromptBuilder:
    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", formatter: Formatter | Literal["tokenizer"]
    ) -> None:
        if formatter == "tokenizer" and not tokenizer.chat_template:
            raise BadInput(
                "formatter is 'tokenizer', but this model has no chat template. Choose another formatter."
            )
        self.special = SpecialTokens(tokenizer)
        self._tokenizer = tokenizer
        self._formatter = formatter
        # A chat template writes its own BOS.
        self._start = [] if formatter == "tokenizer" else _start_tokens(tokenizer)

    def build(self, conversation: Conversation, max_tokens: int) -> Prompt:
        prompt = self._fit(conversation, self._formatter, max_tokens)
        if prompt is None and isinstance(self._formatter, Formatter):
            # Even empty, the templates are too long. All but the response template may go.
            bare = dict.fromkeys(("memory_template", "prompt_template"), "")
            bare |= dict.fromkeys(("bot_template", "user_template"), "{message}")
            prompt = self._fit(conversation, self._formatter.model_copy(update=bare), max_tokens)
        if prompt is None:
            raise BadInput(
                f"max_input_tokens is {max_tokens}, too few for the template that opens the reply. "
                "Raise it, or shorten the template or bot_name."
            )
        if not prompt.tokens:
            raise BadInput("The formatter leaves nothing of this conversation. Send a message.")
        return prompt

    def _fit(
        self, conversation: Conversation, formatter: Formatter | Literal["tokenizer"], max_tokens: int
    ) -> Prompt | None:
        def whole(part: Conversation) -> Prompt:
            escaped = self.special.escape_all(part)
            if isinstance(formatter, Formatter):
                text = by_formatter(escaped, formatter)
            else:
                text = by_chat_template(escaped, self._tokenizer)
            tokens = self.special.encode(text)
            return Prompt(
                without_breaks(text), tokens if tokens[:1] == self._start else self._start + tokens, part
            )

        def fits(part: Conversation) -> bool:
            try:
                return len(whole(part).tokens) <= max_tokens
            except TooLong:
                return False

        by_message = not isinstance(formatter, Formatter) or formatter.truncate_by_message
        kept = shorten(conversation, fits, by_message=by_message)
        return None if kept is None else whole(kept)


def _start_tokens(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """The BOS, if this tokenizer adds one. Many that name one do not, and some also add an EOS."""
    first = tokenizer.encode("a")[:1]
    return first if first == [tokenizer.bos_token_id] else []
