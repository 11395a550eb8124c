"""The rows of a CSV file, under a header that is found by the columns that it has to have."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from quantizer.text.decoding import BadText

_HEADER_WITHIN = 20


@functools.lru_cache(maxsize=1024)
def normal(word: str) -> str:
    """`Model A` is `model_a`."""
    return re.sub(r"[\s_-]+", "_", word.strip(" \t\n\xa0\ufeff").lower())


def read_table(
    lines: Iterator[str],
    required: Sequence[str],
    longest: int,
    *,
    start: int = 1,
    or_else: Mapping[str, str] | None = None,
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The columns' names, and each row below them with its first line. A cell has `longest` characters at most.

    `or_else` names a column that may stand in for a required one.
    """
    missing, or_else = required, or_else or {}
    # Spreadsheets put titles, or `sep=;`, above the header.
    for number, line in enumerate(itertools.islice(lines, _HEADER_WITHIN), start):
        for delimiter in ",;\t|":
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                names = list(map(normal, cells))
                absent = [each for each in required if each not in names and or_else.get(each) not in names]
                missing = min(missing, absent, key=len)
                if twice := [column for column in required if names.count(column) > 1]:
                    raise BadText(f"two columns are named {twice[0]}. Remove or rename one.", number)
                if not missing:
                    return names, _rows(lines, delimiter, number + 1, longest)
    raise BadText(
        f"no column is named {missing[0]}. Start with a header that has {', '.join(required)}.", start
    )


def _rows(lines: Iterator[str], delimiter: str, start: int, longest: int) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote that is never closed would silently take in the rest of the file.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, usual_limit = start, csv.field_size_limit(longest)
    try:
        for row in reader:
            yield line, row
            line = start + reader.line_num
    except csv.Error as error:
        raise BadText(f"not valid CSV ({error}). Check its quotes.", line) from None
    finally:
        csv.field_size_limit(usual_limit)
