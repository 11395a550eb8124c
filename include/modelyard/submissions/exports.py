"""Records and ratings as one table, for spreadsheets and notebooks."""

import csv
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

_DTYPES = {"boolean": "boolean", "integer": "Int64", "number": "Float64"}
_FORMULA = r"^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"


def to_frame(rows: Sequence[Mapping[str, Any]], kind: type) -> pd.DataFrame:
    """`rows` are the JSON of the model or dataclass `kind`, whose fields give the columns and their types."""

    def cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

    # Stated, so that a column of nulls has its type and a count beside a null stays whole.
    fields = TypeAdapter(kind).json_schema()["properties"]
    dtypes = {name: _dtype(schema) for name, schema in fields.items()}
    cells = {name: [cell(row[name]) for row in rows] for name in dtypes}
    return pd.DataFrame(cells, dtype=object).astype(dtypes)


def _dtype(schema: dict[str, Any]) -> str:
    return _DTYPES.get(schema.get("anyOf", [schema])[0].get("type"), "string")


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which keeps it text."""
    texts = {
        name: frame[name].astype("string[python]").str.replace(_FORMULA, r"'\1", regex=True)
        for name in frame.columns
        if frame[name].dtype == "string"
    }
    # Quoted, or a spreadsheet that also splits at semicolons would find a formula inside a cell.
    return (
        frame.assign(**texts).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode()
    )


def to_parquet(frame: pd.DataFrame) -> bytes:
    if "timestamp" in frame:
        frame = frame.assign(timestamp=pd.to_datetime(frame["timestamp"], utc=True, format="ISO8601"))
    return frame.to_parquet(index=False)
