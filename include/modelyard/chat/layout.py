"""What a template puts around the turns. It is read off a sample, so it works for any kind of template."""

import re
from functools import cached_property

from modelyard.chat.conversation import Conversation, Message
from modelyard.chat.rendering import Renderer

# Words that no template holds, and that trimming, quoting and escaping leave alone.
BOT, USER = "xqbotqx", "xquserqx"
MEMORY, PROMPT = "xqmemoryqx", "xqpromptqx"
QUESTION, ANSWER, FOLLOW_UP = "xqquestionqx", "xqanswerqx", "xqfollowupqx"

_SAMPLE = Conversation(
    memory=MEMORY,
    prompt=PROMPT,
    bot_name=BOT,
    user_name=USER,
    chat_history=[
        Message(sender=USER, message=QUESTION),
        Message(sender=BOT, message=ANSWER),
        Message(sender=USER, message=FOLLOW_UP),
    ],
)
_PARTS = {
    "memory": [MEMORY],
    "prompt": [PROMPT],
    "bot_name": [BOT],
    "user_name": [USER],
    "user messages": [QUESTION, FOLLOW_UP],
    "bot messages": [ANSWER],
}
# Such as <|im_end|> or [INST], whether or not the tokenizer knows it.
_TAG = r"<[^<>\s\x00\x01]{1,40}>|\[/?\w{1,40}\]"
NO_TOKENS = re.compile("(?!)")


class Layout:
    def __init__(self, renderer: Renderer, tokens: re.Pattern[str] = NO_TOKENS) -> None:
        """`tokens` matches the model's special tokens."""
        self.tokens = tokens
        self.tags = re.compile(f"{tokens.pattern}|{_TAG}")
        self.sample = renderer.render(_SAMPLE)
        self.before_bot = _between(self.sample, QUESTION, ANSWER)
        self.before_user = _between(self.sample, ANSWER, FOLLOW_UP)
        answered = _SAMPLE.model_copy(update={"chat_history": _SAMPLE.chat_history[:2]})
        _, is_shown, rest = renderer.render(answered, to_answer=False).rpartition(ANSWER)
        self._after_last_reply = rest if is_shown else ""

    @cached_property
    def omitted(self) -> list[str]:
        """The parts of a conversation that the template has no place for."""
        return [part for part, words in _PARTS.items() if not all(word in self.sample for word in words)]

    @cached_property
    def end_tags(self) -> list[str]:
        """What ends the bot's turn or opens the next. A model's config may list none of them as an end."""
        first = self.tags.match(self._ending.lstrip())
        found = [first[0]] if first and USER not in first[0] else []
        return list(dict.fromkeys(found + self.tokens.findall(self.before_user + self._after_last_reply)))

    @cached_property
    def stopping_words(self) -> list[str]:
        """The default: the plain text that ends the bot's turn, which is mostly a newline."""
        ending = self._ending
        if self.tags.match(ending.lstrip()):
            return []
        word = re.match(r"\s*\n", ending) if ending == self.before_user else None
        text = (word[0] if word else ending).strip(" \t").replace(USER, "User").replace(BOT, "Bot")
        return [text[:256]] if text else []

    @cached_property
    def _ending(self) -> str:
        """The text that closes the bot's turn or, if the template has none, that opens the next."""
        closing = self._after_last_reply
        return closing if closing.strip(" ") and self.before_user.startswith(closing) else self.before_user


def _between(text: str, first: str, second: str) -> str:
    return text.partition(second)[0].rpartition(first)[2] if first in text and second in text else ""
