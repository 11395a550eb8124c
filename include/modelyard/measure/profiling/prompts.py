"""Prompts of an exact length, no two of which begin alike, so that a prefix cache saves nothing."""

import random
import statistics
from typing import TYPE_CHECKING

from modelyard.errors import BadInput

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

VOCABULARY_SAMPLE = 4000
ENOUGH_WORDS = 16


class Prompts:
    """Random words that are one token each, so a prompt's length is known without tokenizing it.

    A vocabulary with too few such words gets prompts of token ids, which the API also takes.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", tokens: int) -> None:
        # Never seeded: a resumed or repeated sweep must not send what the server has cached.
        self._random = random.Random()
        ordinary = sorted(set(range(tokenizer.vocab_size)) - set(tokenizer.all_special_ids))
        self._ids = self._random.sample(ordinary, min(len(ordinary), VOCABULARY_SAMPLE))
        self._words, added = _whole_words(tokenizer, self._ids)
        self._length = tokens - added
        if self._length < 1:
            raise BadInput(f"input_tokens is {tokens}, but this tokenizer needs at least {added + 1}.")
        if self._words and any(
            len(tokenizer.encode(self._text(), verbose=False)) != tokens for _ in range(3)
        ):
            self._words, self._length = [], tokens

    def next(self) -> str | list[int]:
        return self._text() if self._words else self._random.choices(self._ids, k=self._length)

    def lengthen(self, tokens: int) -> None:
        self._length = max(1, self._length + tokens)

    def _text(self) -> str:
        return "".join(self._random.choices(self._words, k=self._length))


def _whole_words(tokenizer: "PreTrainedTokenizerBase", ids: list[int]) -> tuple[list[str], int]:
    """Words, each with its leading space, and how many tokens (such as BOS) a prompt gains besides."""
    pieces = {piece.strip() for piece in tokenizer.batch_decode([[token] for token in ids])}
    words = [f" {piece}" for piece in pieces if piece.isascii() and piece.isalnum()]
    if not words:
        return [], 0
    once = map(len, tokenizer(words)["input_ids"])
    twice = map(len, tokenizer([word * 2 for word in words])["input_ids"])
    added = {word: one - 1 for word, one, two in zip(words, once, twice, strict=True) if two - one == 1}
    usual = statistics.mode(added.values() or [0])
    whole = [word for word in added if added[word] == usual]
    return (whole, usual) if len(whole) >= ENOUGH_WORDS else ([], 0)
