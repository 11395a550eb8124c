"""The rows of a CSV, JSON or Parquet file of battles, however it was saved, each with its line number."""

import functools
import io
import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

from pydantic_core import from_json

from modelyard.ranking.files.columns import COLUMNS, FLAGS, ID_COLUMN, MODELS, Columns
from modelyard.ranking.files.details import Details
from quantizer.text.decoding import BadText, open_file, read_lines
from quantizer.text.records import Record, read_json_lines, starts_records
from quantizer.text.tables import normal, read_table

Row = tuple[int, str, str, str, str | None, str, str, int]
"""Line, model_a, model_b, winner, battle_id, conversation, user, and the digest of its details."""

MAX_LINE_LENGTH = 16 * 1024 * 1024  # Exports often carry whole conversations in other columns.

_NO_ROW = re.compile(r"[\s:-]*|```\s*")  # Blank, or the rule or fence of a Markdown table.
_BAD_FLAGS = f"exactly one of {', '.join(FLAGS)} should be 1, and the others 0."
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PARQUET_BATCH = 500


def read_rows(path: Path, details: Details | None) -> Generator[Row, None, None]:
    """Without `details`, every digest is 0."""
    with open_file(path) as file:
        if file.peek(4).startswith(b"PAR1"):
            yield from _record_rows(_parquet_records(file, every_column=bool(details)), details)
            return
        lines = read_lines(file, MAX_LINE_LENGTH)
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            rest = itertools.chain([line], lines)
            if starts_records(line) or path.suffix.lower() in _JSON_SUFFIXES:
                records = read_json_lines(rest, MAX_LINE_LENGTH, start=number, loads=from_json)
                yield from _record_rows(records, details)
            else:
                yield from _csv_rows(rest, number, details)


def _csv_rows(lines: Iterator[str], start: int, details: Details | None) -> Iterator[Row]:
    names, rows = read_table(lines, COLUMNS, MAX_LINE_LENGTH, start=start, or_else={"winner": FLAGS[0]})
    columns = Columns(names)
    a, b = map(names.index, MODELS)
    won, key, conversation, user = columns.winner, columns.battle_id, columns.conversation, columns.user
    last, may_win = max(a, b, won or 0, key or 0, *columns.flags.values()), functools.cache(_may_be_a_winner)
    for line, row in rows:
        size = len(row)
        if size > last and may_win(winner := columns.flagged_winner(row) if won is None else row[won]):
            yield (
                line,
                row[a],
                row[b],
                winner,
                None if key is None else row[key],
                "" if conversation is None or conversation >= size else row[conversation],
                "" if user is None or user >= size else row[user],
                details.of(columns, row) if details else 0,
            )
        # Files that were joined end to end repeat the header.
        elif not _NO_ROW.fullmatch("".join(row)) and list(map(normal, row)) != names:
            raise BadText(
                _BAD_FLAGS if won is None else "a value is missing. Fill in or remove the row.", line
            )


def _may_be_a_winner(cell: str) -> bool:
    return normal(cell) != "winner" and not _NO_ROW.fullmatch(cell)


def _parquet_records(file: io.BufferedReader, *, every_column: bool) -> Iterator[tuple[int, Record]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file)
        names = table.schema_arrow.names
        columns = Columns(names)
        unused = {at for _, at in columns.others} - {columns.conversation, columns.user}
        wanted = [name for at, name in enumerate(names) if every_column or at not in unused]
        batches = table.iter_batches(_PARQUET_BATCH, columns=wanted)
        for number, record in enumerate((each for batch in batches for each in batch.to_pylist()), 1):
            # Search Arena also publishes the conversations on which nobody voted.
            if columns.winner is None or record[names[columns.winner]] is not None:
                yield number, record
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadText(f"not valid Parquet ({error!s:.100}). Was the file cut short?") from None


def _record_rows(records: Iterable[tuple[int, Record]], details: Details | None) -> Iterator[Row]:
    columns_of, with_ids = functools.lru_cache(maxsize=64)(Columns), None
    for line, record in records:
        columns, values = columns_of(tuple(record)), list(record.values())
        if not columns.flags:
            winner = _cell(line, values, columns.winner, "winner")
        elif not (winner := columns.flagged_winner(values)):
            raise BadText(_BAD_FLAGS, line)
        has_id = columns.battle_id is not None and values[columns.battle_id] is not None
        with_ids = has_id if with_ids is None else with_ids
        if has_id and not with_ids:
            raise BadText(f"the first battle has no {ID_COLUMN}. Give one to all or to none.", line)
        yield (
            line,
            _cell(line, values, columns.model_a, "model_a"),
            _cell(line, values, columns.model_b, "model_b"),
            winner,
            _cell(line, values, columns.battle_id, ID_COLUMN) if with_ids else None,
            _optional_cell(values, columns.conversation),
            _optional_cell(values, columns.user),
            details.of(columns, values) if details else 0,
        )


def _cell(line: int, values: Sequence[object], at: int | None, column: str) -> str:
    value = None if at is None else values[at]
    if type(value) in (str, int) or (type(value) is float and column == ID_COLUMN):
        return str(value)
    raise BadText(f"{column} is missing." if value is None else f"{column} should be a string.", line)


def _optional_cell(values: Sequence[object], at: int | None) -> str:
    value = None if at is None else values[at]
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN.
