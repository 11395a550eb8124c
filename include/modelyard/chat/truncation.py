"""Which part of a conversation to keep when the whole does not fit."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from modelyard.chat.conversation import Conversation, Message, Part

Fits = Callable[[Conversation], bool]
Fullness = Callable[[Conversation], float]
"""The share of the prompt's room that a conversation takes: at most 1 if it fits."""

_TEMPLATE_CHARACTERS = 24  # A guess at what a template adds to a message.
_GUESSES = 4


def shorten(
    conversation: Conversation, fullness: Fullness, characters: int, *, by_message: bool, truncate: bool
) -> Conversation | None:
    """The most of the conversation that fits, if any. `characters` is a guess at how much that is.

    `truncate` lets instructions and the newest message be cut.
    """
    history = conversation.chat_history

    def fits(part: Conversation) -> bool:
        return fullness(part) <= 1

    def keeping(messages: list[Message]) -> Conversation:
        return conversation.model_copy(update={"chat_history": messages})

    recent = _newest_that_fit(conversation, fullness, characters)
    if recent is conversation:
        return conversation
    if not truncate and (recent is None or _lacks_the_request(conversation, recent)):
        return None
    if recent is None:
        # The newest message stays, since it is what the reply answers.
        last = keeping(history[-1:])
        longest = max(len(last.memory), len(last.prompt), *(len(turn.message) for turn in history[-1:]))
        return _largest(lambda length: _capped(last, length), range(longest), fits)
    if by_message:
        return recent
    kept = recent.chat_history
    split = history[-len(kept) - 1]
    lengths = range(1, len(split.message))
    return _largest(lambda length: keeping([_end_of(split, length), *kept]), lengths, fits) or recent


def _lacks_the_request(whole: Conversation, kept: Conversation) -> bool:
    """The user's newest message is no old turn, also where the bot's words follow it."""
    return all(map(kept.is_from_bot, kept.chat_history)) and not all(
        map(whole.is_from_bot, whole.chat_history)
    )


def _newest_that_fit(conversation: Conversation, fullness: Fullness, characters: int) -> Conversation | None:
    """Each try aims at a full prompt, going by the last one, so old messages are never rendered."""
    history = conversation.chat_history
    if len(history) < 2:
        return conversation if fullness(conversation) <= 1 else None
    lengths = (len(turn.message) + _TEMPLATE_CHARACTERS for turn in reversed(history))
    sizes = list(accumulate(lengths, initial=len(conversation.memory) + len(conversation.prompt)))
    best, fitting, too_many = None, 0, len(history) + 1
    count, tries = bisect_right(sizes, characters) - 1, 0
    while too_many - fitting > 1:
        count = min(max(count, fitting + 1), too_many - 1)
        part = conversation
        if count < len(history):
            part = conversation.model_copy(update={"chat_history": history[-count:]})
        if (share := fullness(part)) <= 1:
            best, fitting = part, count
        else:
            too_many = count
        if (tries := tries + 1) < _GUESSES and share:
            count = bisect_right(sizes, sizes[count] / share) - 1
        else:  # Characters say little about this conversation's tokens.
            count = min((fitting + too_many) // 2, 2 * fitting + 1)
    return best


def count_dropped(whole: Conversation, kept: Conversation) -> int:
    """The old messages that are missing, wholly or in part."""
    older = zip(reversed(whole.chat_history[:-1]), reversed(kept.chat_history[:-1]), strict=False)
    return len(whole.chat_history[:-1]) - sum(given == left for given, left in older)


def truncated_parts(whole: Conversation, kept: Conversation) -> list[Part]:
    is_cut: dict[Part, bool] = {
        "memory": kept.memory != whole.memory,
        "prompt": kept.prompt != whole.prompt,
        "message": kept.chat_history[-1:] != whole.chat_history[-1:],
    }
    return [part for part in is_cut if is_cut[part]]


def _capped(conversation: Conversation, length: int) -> Conversation:
    """One cap for memory, prompt and messages, so that the longest is cut first."""
    return conversation.model_copy(
        update={
            "memory": conversation.memory[:length],
            "prompt": conversation.prompt[:length],
            "chat_history": [_end_of(turn, length) for turn in conversation.chat_history],
        }
    )


def _end_of(turn: Message, length: int) -> Message:
    return turn.model_copy(update={"message": turn.message[max(len(turn.message) - length, 0) :]})


def _largest(build: Callable[[int], Conversation], sizes: range, fits: Fits) -> Conversation | None:
    """Bisect. More text can be fewer tokens, so return only what was seen to fit."""
    best = None
    while sizes:
        middle = len(sizes) // 2
        if fits(attempt := build(sizes[middle])):
            best, sizes = attempt, sizes[middle + 1 :]
        else:
            sizes = sizes[:middle]
    return best
