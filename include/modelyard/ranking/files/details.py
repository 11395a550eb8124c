"""A row's details: its cells other than the models and the winner. They tell apart battles that have no id."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modelyard.ranking.files.columns import Columns
from modelyard.ranking.labels import digest
from modelyard.ranking.ratings.tally import Integers
from modelyard.typed import fold

NO_OCCASION = 0

_NUMBER = re.compile(r"[-+]?\d{1,30}(?:[.,]\d+)?(?:e[-+]\d\d?)?")
_FORMATTED_NUMBER = re.compile(
    r"[-+$€£]*\d{1,3}(?:[,' ]\d{3}|\.\d{3}(?=[.,]))[\d.,' ]*|[$€£][\d.,]+|[\d.,]+ ?[%€]"
)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?:[ t,]+\d+:.*)?|\d\d?:\d\d.{0,16}")
_CLOCK = re.compile(r"\d:(\d\d?(?::\d\d?)?)")
_WORDS = re.compile(r"\w+")
_DIGITS = re.compile(r"\d+")
_KEPT_BY_SPREADSHEETS = 1e9  # They round larger numbers, such as times in seconds.


@dataclass(frozen=True)
class Occasions:
    """When, or else in which conversation, each vote was cast. Unlike other cells, these never change."""

    digests: Integers
    """Of the time of day where `timed`. Else of the day and the conversation, or `NO_OCCASION`."""
    timed: NDArray[np.bool_]


class Details:
    """Digests the rows of one file, and notes how it writes its columns."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._formats: set[tuple[str, str]] = set()
        self._occasions = array("q")
        self._timed = bytearray()
        self._any_within_an_hour = False

    def of(self, columns: Columns, values: Sequence[object]) -> int:
        """Call it once for each row, in order."""
        cells = {}
        for name, at in columns.others:
            self._names.add(name)
            if at < len(values) and values[at] is not None and (text := " ".join(str(values[at]).split())):
                cells[at] = self._canonical(name, fold(text))
        self._note_occasion(
            *("" if at is None else cells.get(at, "") for at in (columns.time, columns.conversation))
        )
        if not columns.others:
            return 0
        return digest("\n".join(f"{name}\n{cells[at]}" for name, at in columns.others if at in cells))

    def _note_occasion(self, time: str, conversation: str) -> None:
        if time and not _NUMBER.fullmatch(time) and not _DATE.fullmatch(time):
            self._formats.add(("time", _WORDS.sub(lambda word: "9" if word[0].isdigit() else "a", time)))
        past_the_hour = _is_past_the_hour(time)
        self._any_within_an_hour |= bool(past_the_hour)
        self._timed.append(timed := past_the_hour is not None)
        occasion = time if timed else f"{time}\n{conversation}".strip()
        self._occasions.append(digest(occasion) if occasion else NO_OCCASION)

    def _canonical(self, name: str, text: str) -> str:
        """Undo what a spreadsheet changes, or note it in the layout where that cannot be done."""
        if not text.startswith("0,") and _FORMATTED_NUMBER.fullmatch(text):
            self._formats.add((name, "formatted"))
        if _NUMBER.fullmatch(text):
            number = float(text.replace(",", "."))
            if abs(number) >= _KEPT_BY_SPREADSHEETS and ("e" in text or not number.is_integer()):
                self._formats.add((name, _DIGITS.sub("9", text).replace(",", ".")))
            return f"{int(text)}.00" if text.isdigit() else f"{number:.5f}"[:-3]
        if _DATE.fullmatch(text):
            shape = _DIGITS.sub(
                lambda run: "Y" if len(run[0]) == 4 else "9", re.sub(r"(:\d\d)\.\d+", r"\1", text)
            )
            self._formats.add((name, re.sub("[ap]m", "m", shape)))
            return re.sub(r"\b0(?=\d\b)", "", text)
        return text

    @property
    def layout(self) -> int:
        """A digest of the columns and their formats. Details can be compared only within one layout."""
        return digest(repr((sorted(self._names), sorted(self._formats))))

    def occasions(self, rows: int) -> Occasions:
        if not self._occasions:  # The file was not read for an import.
            return Occasions(np.broadcast_to(np.int64(NO_OCCASION), rows), np.broadcast_to(False, rows))
        # Times that are all on the hour were rounded, or are days that were saved with 00:00:00.
        timed = np.frombuffer(self._timed, np.bool_) & self._any_within_an_hour
        return Occasions(np.frombuffer(self._occasions, np.int64), timed)


def _is_past_the_hour(time: str) -> bool | None:
    """None unless it has a time of day, or counts seconds or less since 1970."""
    if clock := _CLOCK.search(time):
        return bool(clock[1].strip("0:"))
    whole = time.partition(".")[0]
    if _NUMBER.fullmatch(whole) and whole.isdigit() and int(whole) >= _KEPT_BY_SPREADSHEETS:
        return int(whole) % 3600 != 0
    return None
