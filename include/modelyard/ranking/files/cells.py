"""What the cells of a battle mean: which two models, who won, and under which id."""

import functools
import hashlib
import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from modelyard.ranking.labels import plain_id
from modelyard.ranking.ratings.tally import Outcome
from modelyard.typed import suggest, tidy
from quantizer.text.tables import normal

MAX_MODELS = 50_000
MAX_NAME_LENGTH = 200

_TIES = ("tie", "tie_(bothbad)", "tie_(both_bad)", "tie_(inconsistent)", "both_bad", "bothbad", "draw")
_WORDS = {"model_a": Outcome.MODEL_A, "model_b": Outcome.MODEL_B} | dict.fromkeys(_TIES, Outcome.TIE)
_LETTERS = {"a": Outcome.MODEL_A, "b": Outcome.MODEL_B}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+|\d(?:\.\d+)?e\+\d+")
_FAILED_FORMULA = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|SPILL|DIV/0|ERROR)!)")
_NEITHER = -1

Table = NDArray[np.int32]
"""A row for each battle: the numbers of its two models, and its `Outcome`."""


class Coder:
    """Turns cells into numbers. Each spelling is checked once, so a row costs only three look-ups."""

    def __init__(self, known: Collection[str] | None) -> None:
        self.numbers: dict[str, int] = {}
        self._known = known
        self._spellings = {name.lower(): name for name in known or ()}
        self._any_name_is_a_word = False
        self._text = functools.cache(lambda cell: _text(cell).lower())
        self._number = functools.cache(self._admit)
        self._word = functools.cache(lambda cell: int(_WORDS.get(normal(_text(cell)), _NEITHER)))

    def code(self, model_a: Sequence[str], model_b: Sequence[str], winners: Sequence[str]) -> Table:
        """Its messages describe the first row: they are only shown for a row that was coded alone."""
        a, b = (np.fromiter(map(self._number, cells), np.int32) for cells in (model_a, model_b))
        if (a == b).any():
            raise ValueError(f"{model_a[0]!r} is on both sides. Fix or remove the row.")
        outcomes = np.fromiter(map(self._word, winners), np.int32)
        is_word = outcomes != _NEITHER
        if self._any_name_is_a_word or not is_word.all():
            by_name = self._by_name(a, b, list(map(self._text, winners)), outcomes)
            if (by_name == _NEITHER).any():
                choices = f"model_a, model_b, tie, {model_a[0]!r} or {model_b[0]!r}"
                raise ValueError(f"winner should be {choices}, not {winners[0]!r:.60}.")
            if (is_word & (by_name != outcomes)).any():
                raise ValueError(f"the winner {winners[0]!r} could be a model or a side. Rename the model.")
            outcomes[:] = by_name
        return np.column_stack([a, b, outcomes])

    def _by_name(self, a: Table, b: Table, winners: list[str], otherwise: Table) -> Table:
        named = np.array([self._number_of(name) for name in winners])
        letters = np.array([_LETTERS.get(name, _NEITHER) for name in winners])
        # `A` is the first side, unless the row has a model that is itself called A or B.
        lettered = np.isin([a, b], [self._number_of(letter) for letter in _LETTERS]).any(axis=0)
        cases = [named == a, named == b, (letters != _NEITHER) & ~lettered]
        return np.select(cases, [Outcome.MODEL_A, Outcome.MODEL_B, letters], otherwise)

    def _number_of(self, lowered: str) -> int:
        return self.numbers.get(self._spellings.get(lowered, ""), _NEITHER)

    def _admit(self, cell: str) -> int:
        written = _text(cell)
        name = self._spellings.setdefault(written.lower(), written)
        if name != written and self._known is None:  # A spreadsheet capitalises what is typed into it.
            raise ValueError(f"{written!r} and {name!r} differ only in case. Spell each model one way.")
        if name not in self.numbers and len(self.numbers) >= MAX_MODELS:
            raise ValueError(f"more than the limit of {MAX_MODELS:,} models. Are the columns right?")
        if self._known is not None and name not in self._known:
            near = suggest(name, self._known)
            hint = near if near.endswith("?") else "`modelyard list` shows the ids."
            raise ValueError(f"there is no submission {name!r}. {hint}")
        self._any_name_is_a_word |= normal(name) in _WORDS
        return self.numbers.setdefault(name, len(self.numbers))


def key_of(battle_id: str) -> bytes:
    text = plain_id(_text(battle_id))
    if _ROUNDED.fullmatch(text):
        raise ValueError(f"the battle_id {text} was rounded when it was saved. Save that column as text.")
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _text(cell: str) -> str:
    text = cell.strip() if cell.isascii() else tidy(cell)
    if not text:
        raise ValueError("a value is missing. Fill in or remove the row.")
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"{text!r:.60} is longer than {MAX_NAME_LENGTH} characters. Are the columns right?")
    if _CONTROL.search(text):
        raise ValueError(f"{text!r:.60} holds a line break or another control character. Remove it.")
    if _FAILED_FORMULA.fullmatch(text):
        raise ValueError(f"{text} is what a spreadsheet writes for a failed formula. Fix or remove the row.")
    return text
