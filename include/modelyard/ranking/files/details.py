"""A row's details: its cells other than the models and the winner. They tell apart battles that have no id."""

import re
from collections.abc import Sequence

from modelyard.ranking.files.columns import Columns
from modelyard.ranking.labels import digest
from modelyard.typed import fold

_NAMES_AN_EVENT = re.compile(r"time|stamp|date|(?:^|_)(?:at|ts|id|uuid)$|conversation|prompt|question")
_NAMES_A_PERSON = re.compile(r"user|judge|voter|annotator|rater")
_NUMBER = re.compile(r"[-+]?\d{1,30}(?:[.,]\d+)?(?:e[-+]\d\d?)?")
_FORMATTED_NUMBER = re.compile(
    r"[-+$€£]*\d{1,3}(?:[,' ]\d{3}|\.\d{3}(?=[.,]))[\d.,' ]*|[$€£][\d.,]+|[\d.,]+ ?[%€]"
)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?:[ t,]+\d+:.*)?|\d\d?:\d\d.{0,16}")
_DIGITS = re.compile(r"\d+")
_KEPT_BY_SPREADSHEETS = 1e9  # They round larger numbers, such as times in seconds.


class Details:
    """Digests the rows of one file, and notes how it writes its columns."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._formats: set[tuple[str, str]] = set()

    def of(self, columns: Columns, values: Sequence[object]) -> int:
        if not columns.others:
            return 0
        cells = []
        for name, at in columns.others:
            self._names.add(name)
            if at < len(values) and values[at] is not None and (text := " ".join(str(values[at]).split())):
                cells += [name, self._canonical(name, fold(text))]
        return digest("\n".join(cells))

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

    @property
    def name_an_event(self) -> bool:
        """Whether a column holds a time, an id or a conversation, and not only a language or a voter."""
        return any(_NAMES_AN_EVENT.search(name) and not _NAMES_A_PERSON.match(name) for name in self._names)
