"""Which part of a reply that is still being written is certain to stay.

`sampling.read_choice` decides what a finished reply is. What is passed on here is the start of that.
"""

from bisect import bisect_left
from collections.abc import Iterable

from modelyard.chat.prompt import Prompt
from modelyard.chat.reasoning import TAGS, split_reasoning
from modelyard.chat.special import SpecialTokens


class _Words:
    def __init__(self, words: Iterable[str]) -> None:
        self.all = sorted(words)
        self._initials = {word[0] for word in self.all}

    def undecided_from(self, text: str) -> int:
        """Where the end of `text` begins that more text could make into one of the words."""
        for start, character in enumerate(text):
            if character in self._initials:
                following = bisect_left(self.all, (rest := text[start:]) + "\0")
                if following < len(self.all) and self.all[following].startswith(rest):
                    return start
        return len(text)


class _UpTo:
    """Passes text on up to the first of some words, and holds back what may turn out to begin one."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words, self._held, self._has_ended = _Words(words), "", False

    def push(self, new: str) -> str:
        if self._has_ended:
            return ""
        text = self._held + new
        found = [text.index(word) for word in self._words.all if word in text]
        end = min([self._words.undecided_from(text), *found])
        self._held, self._has_ended = text[end:], end in found
        return text[:end]


class _AfterReasoning:
    def __init__(self, prompt: Prompt, special: SpecialTokens) -> None:
        self._opened, self._tokens = prompt.reasoning_tag, special.pattern
        closings = tuple(TAGS.values())
        # Such a model may reason without an opening tag, which shows only when it closes.
        has_closing_token = any(map(special.pattern.fullmatch, closings))
        self._may_reason = has_closing_token and not prompt.text.rstrip().endswith(closings)
        self._held, self._has_replied = "", False

    def push(self, new: str) -> str:
        if self._has_replied:
            return new
        self._held += new
        split = split_reasoning(self._held, self._opened, self._tokens)
        reply = self._held[split.reply_start :]
        if split.unfinished or not reply:
            return ""
        may_open = any(tag.startswith(reply.lstrip()) for tag in TAGS)
        if not split.reply_start and (may_open or self._may_reason):
            return ""
        self._has_replied = True
        return reply


class _Cleaned:
    """Without special tokens, and without white space at either end."""

    def __init__(self, special: SpecialTokens) -> None:
        self._special, self._tokens = special, _Words(special.marked)
        self._held, self._spaces, self._has_begun = "", "", False

    def push(self, new: str) -> str:
        text = self._held + new
        end = self._tokens.undecided_from(text)
        self._held, text = text[end:], self._spaces + self._special.remove(text[:end])
        text = text if self._has_begun else text.lstrip()
        certain = text.rstrip()
        self._spaces, self._has_begun = text[len(certain) :], self._has_begun or bool(certain)
        return certain


class ReplyFilter:
    def __init__(self, prompt: Prompt, words: list[str], tags: list[str], special: SpecialTokens) -> None:
        closings = filter(special.pattern.fullmatch, TAGS.values())
        self._steps = (
            _UpTo(tags),
            _AfterReasoning(prompt, special),
            _UpTo([*words, *closings]),
            _Cleaned(special),
        )
        self._sent: list[str] = []

    def push(self, text: str) -> str:
        """Take more of what the server wrote, and return what may be sent now."""
        for step in self._steps:
            if not (text := step.push(text)):
                return ""
        self._sent.append(text)
        return text

    def rest_of(self, reply: str) -> str:
        """What is still to send of the finished reply."""
        sent = "".join(self._sent)
        # It starts otherwise only if the model closed reasoning that the prompt had already closed.
        return reply.removeprefix(sent) if reply.startswith(sent) else f"\n\n{reply}"
