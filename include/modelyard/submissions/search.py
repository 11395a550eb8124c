"""Find submissions by a text, in any case.

SQLite knows the case of ASCII alone, and PostgreSQL that of its locale, so the pattern spells out every case.
"""

import functools
import re
from collections import defaultdict

import sqlalchemy as sa

from modelyard.db.tables import submissions

_SEARCHED = ("model_name", "language_model", "developer_uid")
_AFTER_THE_LAST_CASED = 0x1F000


def containing(text: str) -> sa.ColumnElement[bool]:
    """A condition on `submissions`."""
    searched: sa.ColumnElement[str] = submissions.c.submission_id
    for name in _SEARCHED:
        searched = searched + "\n" + sa.func.coalesce(submissions.c[name], "")
    # Some letters fold to several, as ß does to ss.
    runs = sorted((folded for folded in _other_cases() if len(folded) > 1), key=len, reverse=True)
    return searched.regexp_match("".join(map(_in_any_case, re.findall("|".join([*runs, "."]), _fold(text)))))


def _in_any_case(folded: str) -> str:
    itself = re.escape(folded) if len(folded) == 1 else "".join(map(_in_any_case, folded))
    return f"(?:{'|'.join([itself, *_other_cases().get(folded, ())])})"


def _fold(text: str) -> str:
    """Unicode leaves the Turkish dotted and dotless i to the locale."""
    return re.sub("[\u0130\u0131]", "i", text).casefold()


@functools.cache
def _other_cases() -> dict[str, list[str]]:
    """The letters that fold to each text."""
    found = defaultdict(list)
    for letter in map(chr, range(_AFTER_THE_LAST_CASED)):
        if letter.upper() != letter.lower() and (folded := _fold(letter)) != letter:
            found[folded].append(letter)
    return dict(found)
