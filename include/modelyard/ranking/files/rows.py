"""The rows of a CSV or JSON file of battles, however it was saved, each with its line number."""

import functools
import itertools
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from pydantic_core import from_json

from quantizer.text.decoding import BadText, open_file, read_lines
from quantizer.text.records import Record, read_json_lines, starts_records
from quantizer.text.tables import normal, read_table

Row = tuple[int, str, str, str, str | None]
"""Line, model_a, model_b, winner, battle_id."""

COLUMNS = ("model_a", "model_b", "winner")
ID_COLUMN = "battle_id"
MAX_LINE_LENGTH = 16 * 1024 * 1024  # Exports often carry whole conversations in other columns.

_NO_ROW = re.compile(r"[\s:-]*|```\s*")  # Blank, or the rule or fence of a Markdown table.


def read_rows(path: Path) -> Generator[Row, None, None]:
    with open_file(path) as file:
        lines = read_lines(file, MAX_LINE_LENGTH)
        for number, line in enumerate(lines, 1):
            if line.strip():
                read = _json_rows if starts_records(line) else _csv_rows
                yield from read(itertools.chain([line], lines), number)


def _csv_rows(lines: Iterator[str], start: int) -> Iterator[Row]:
    names, rows = read_table(lines, COLUMNS, MAX_LINE_LENGTH, start=start)
    a, b, winner = map(names.index, COLUMNS)
    key = names.index(ID_COLUMN) if ID_COLUMN in names else None
    last, may_win = max(a, b, winner, key or 0), functools.cache(_may_be_a_winner)
    for line, row in rows:
        if len(row) > last and may_win(row[winner]):
            yield line, row[a], row[b], row[winner], None if key is None else row[key]
        # Files that were joined end to end repeat the header.
        elif not _NO_ROW.fullmatch("".join(row)) and list(map(normal, row)) != names:
            raise BadText("a value is missing. Fill in or remove the row.", line)


def _may_be_a_winner(cell: str) -> bool:
    return normal(cell) != "winner" and not _NO_ROW.fullmatch(cell)


def _json_rows(lines: Iterator[str], start: int) -> Iterator[Row]:
    with_ids = None
    for line, battle in read_json_lines(lines, MAX_LINE_LENGTH, start=start, loads=from_json):
        a, b, winner = battle.get("model_a", 0), battle.get("model_b", 0), battle.get("winner", 0)
        # Most rows are spelt our way and are like the first, and need no closer look.
        if not (type(a) is type(b) is type(winner) is str and (ID_COLUMN in battle) is with_ids):
            battle = {normal(name): value for name, value in battle.items()}
            a, b, winner = (_cell(line, battle, column) for column in COLUMNS)
            has_id = battle.get(ID_COLUMN) is not None
            with_ids = has_id if with_ids is None else with_ids
            if has_id and not with_ids:
                raise BadText(f"the first battle has no {ID_COLUMN}. Give one to all or to none.", line)
        yield line, a, b, winner, _cell(line, battle, ID_COLUMN) if with_ids else None


def _cell(line: int, battle: Record, column: str) -> str:
    value = battle.get(column)
    if type(value) in (str, int) or (type(value) is float and column == ID_COLUMN):
        return str(value)
    raise BadText(f"{column} is missing." if value is None else f"{column} should be a string.", line)
