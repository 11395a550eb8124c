"""Which part of a conversation to keep when the whole does not fit."""

from collections.abc import Callable

from modelyard.chat.conversation import Conversation, Message, Part

Fits = Callable[[Conversation], bool]


def shorten(
    conversation: Conversation, fits: Fits, *, by_message: bool, truncate: bool
) -> Conversation | None:
    """The most of the conversation that fits, if any. `truncate` lets instructions and the newest message be cut."""
    history = conversation.chat_history

    def keeping(messages: list[Message]) -> Conversation:
        return conversation.model_copy(update={"chat_history": messages})

    if fits(conversation):
        return conversation
    recent = _largest(lambda count: keeping(history[-count:]), range(1, len(history)), fits)
    if recent is None and not truncate:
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
