"""Conversations and users are stored as digests: ratings need to know only which votes share one."""

import hashlib
import re

from modelyard.chat.conversation import Conversation
from modelyard.typed import tidy

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0)?")


def digest(text: str) -> int:
    """64 bits, signed as SQL's BIGINT is."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), signed=True)


def plain_id(text: str) -> str:
    """A spreadsheet saves the id 007 as 7, and pandas as 7.0."""
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def label(given: str | int | None) -> int | None:
    """Of a conversation's or a user's id. None if that is blank."""
    return digest(plain_id(text)) if given is not None and (text := tidy(str(given))) else None


def label_of_opening(conversation: Conversation) -> int:
    """For a conversation without an id. Its later turns get the same label."""
    first = next(
        (turn.message for turn in conversation.chat_history if not conversation.is_from_bot(turn)), ""
    )
    return digest(repr((conversation.memory, conversation.prompt, first)))
