"""What can be wrong with one reply."""

import re
from collections.abc import Iterable

_PHRASE_LENGTH = 16  # In characters, so that it works alike for every tokenizer and for text without spaces.
_COMMON_MARKERS = re.compile(
    r"<\|[^<>|\s]{1,40}\|>|</?s>|\[/?INST\]|<(start|end)_of_turn>|### (Instruction|Response)"
)


def repeated_share(text: str) -> float:
    """The share of the text that lies in a phrase which has occurred before."""
    length = max(1, min(_PHRASE_LENGTH, len(text) // 3))
    seen: set[str] = set()
    repeated: set[int] = set()
    for start in range(len(text) - length + 1):
        phrase = text[start : start + length]
        if phrase in seen:
            repeated.update(range(start, start + length))
        seen.add(phrase)
    return len(repeated) / len(text) if text else 0.0


def leaks_marker(text: str, markers: Iterable[str]) -> bool:
    """`markers` are its own template's. A model that was trained on another template leaks that one's."""
    return any(marker in text for marker in markers) or bool(_COMMON_MARKERS.search(text))


def speaks_for_user(text: str, user_name: str) -> bool:
    return bool(re.search(rf"(?im)(^\W*|[.!?*\"] +)({re.escape(user_name)}|user|human):|^user$", text))
