"""Records and ratings as CSV, JSON or Parquet, a batch of rows at a time. Only Parquet needs an extra."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

Batch = Sequence[Mapping[str, Any]]

# From JSON Schema's name to Arrow's and pandas'.
_TYPES = {"boolean": ("bool", "boolean"), "integer": ("int64", "Int64"), "number": ("float64", "Float64")}
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_JSON_END, _PARQUET_END = b"\n]\n", b"PAR1"
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


MEDIA_TYPES = {
    Format.CSV: "text/csv",
    Format.JSON: "application/json",
    Format.PARQUET: "application/vnd.apache.parquet",
}


def encode(batches: Iterable[Batch], row_type: type, kind: Format) -> Iterator[bytes]:
    """The rows are the JSON of the model or dataclass `row_type`, whose fields give the columns.

    If `batches` fails, what has been yielded is not valid in its format.
    """
    if kind is Format.JSON:
        return json_list(batches)
    fields = TypeAdapter(row_type).json_schema()["properties"]
    return _csv(batches, list(fields)) if kind is Format.CSV else _parquet(batches, fields)


def json_list(batches: Iterable[Batch]) -> Iterator[bytes]:
    before = b"["
    for batch in filter(None, batches):
        # Not by `json`, which is ten times slower when it indents.
        text = to_json(batch, indent=2, ensure_ascii=True, inf_nan_mode="null")
        yield before + text.removeprefix(b"[").removesuffix(b"\n]")
        before = b","
    yield _JSON_END if before == b"," else b"[]\n"


def _cell(value: object) -> object:
    return _as_json(value) if isinstance(value, (dict, list)) else value


def _csv(batches: Iterable[Batch], names: list[str]) -> Iterator[bytes]:
    yield _csv_lines([names])
    try:
        for batch in batches:
            yield _csv_lines([_cell(_as_text_if_formula(row[name])) for name in names] for row in batch)
    except Exception:
        yield b'"The export failed here, and is incomplete.'  # CSV has no end to leave out, so a quote stays open.
        raise


def _csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    # Quoted, or a spreadsheet that also splits at semicolons would find a formula inside a cell.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _as_text_if_formula(value: object) -> object:
    """An apostrophe in front keeps a spreadsheet from running it."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _parquet(batches: Iterable[Batch], fields: Mapping[str, Any]) -> Iterator[bytes]:
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json
    from pyarrow.parquet import ParquetWriter

    schema, pool = _arrow_schema(fields), pa.system_memory_pool()  # Arrow's own pool holds on to more.
    options = ParseOptions(explicit_schema=schema)
    with ParquetWriter(written := io.BytesIO(), schema, memory_pool=pool) as writer:
        for batch in filter(None, batches):
            # Through JSON, because Arrow imports pandas to read Python's values, and that takes 50 MiB.
            lines = b"\n".join(to_json({name: _cell(row[name]) for name in fields}) for row in batch)
            at_once = ReadOptions(use_threads=False, block_size=len(lines))
            writer.write_table(read_json(pa.BufferReader(lines), at_once, options, pool))
            yield written.getvalue()
            written.seek(0)
            written.truncate()
    yield written.getvalue()


def _arrow_schema(fields: Mapping[str, Any]) -> Any:
    """Stated, so that a column of nulls has its type, and in pandas a count beside a null stays whole."""
    import pyarrow as pa

    types, for_pandas = {}, []
    for name, field in fields.items():
        if name == "timestamp":
            types[name] = pa.timestamp("us", "UTC")
            continue
        alias, dtype = _TYPES.get(field.get("anyOf", [field])[0].get("type"), ("string", "string"))
        types[name] = pa.type_for_alias(alias)
        for_pandas.append({"name": name, "field_name": name, "pandas_type": alias, "numpy_type": dtype})
    return pa.schema(types, metadata={"pandas": json.dumps({"index_columns": [], "columns": for_pandas})})


class Progress:
    """Tells a whole export from the start of one, since a proxy can end a broken response as if it were whole."""

    def __init__(self, kind: Format) -> None:
        self._kind, self._tail = kind, b""
        self._lines, self._is_in_quotes = 0, False

    def add(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk[-8:])[-8:]
        if self._kind is Format.CSV:
            parts = chunk.split(b'"')
            self._lines += b"".join(parts[self._is_in_quotes :: 2]).count(b"\n")
            self._is_in_quotes ^= len(parts) % 2 == 0

    def is_whole(self, rows: int) -> bool:
        if self._kind is Format.CSV:
            return self._lines == 1 + rows
        if self._kind is Format.JSON:
            return self._tail.endswith(_JSON_END if rows else b"[]\n")
        return self._tail.endswith(_PARQUET_END) and self._tail != _PARQUET_END  # It begins with that too.
