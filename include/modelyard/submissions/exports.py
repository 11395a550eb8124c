"""Records and ratings as CSV, JSON or Parquet. Only CSV and Parquet need pandas."""

import csv
import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = {"boolean": "boolean", "integer": "Int64", "number": "Float64"}
_FORMULA = r"^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


MEDIA_TYPES = {
    Format.CSV: "text/csv",
    Format.JSON: "application/json",
    Format.PARQUET: "application/vnd.apache.parquet",
}


def encode(rows: Sequence[Mapping[str, Any]], row_type: type, kind: Format) -> bytes:
    """`rows` are the JSON of the model or dataclass `row_type`, whose fields give the columns."""
    if kind is Format.JSON:  # Not by pandas, which would round the numbers.
        return f"{json.dumps(rows, indent=2, allow_nan=False)}\n".encode()
    frame = _to_frame(rows, row_type)
    return _to_csv(frame) if kind is Format.CSV else _to_parquet(frame)


def _to_frame(rows: Sequence[Mapping[str, Any]], row_type: type) -> "pd.DataFrame":
    import pandas as pd

    def cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

    # Stated, so that a column of nulls has its type and a count beside a null stays whole.
    fields = TypeAdapter(row_type).json_schema()["properties"]
    dtypes = {name: _dtype(schema) for name, schema in fields.items()}
    cells = {name: [cell(row[name]) for row in rows] for name in dtypes}
    return pd.DataFrame(cells, dtype=object).astype(dtypes)


def _dtype(schema: dict[str, Any]) -> str:
    return _DTYPES.get(schema.get("anyOf", [schema])[0].get("type"), "string")


def _to_csv(frame: "pd.DataFrame") -> bytes:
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


def _to_parquet(frame: "pd.DataFrame") -> bytes:
    import pandas as pd

    if "timestamp" in frame:
        frame = frame.assign(timestamp=pd.to_datetime(frame["timestamp"], utc=True, format="ISO8601"))
    return frame.to_parquet(index=False)
