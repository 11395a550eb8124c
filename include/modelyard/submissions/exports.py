"""Records and ratings as one table, for spreadsheets and notebooks."""

import csv
import json
from collections.abc import Iterable, Sequence

import pandas as pd
import sqlalchemy as sa

from modelyard.db.tables import Moment, submissions
from modelyard.submissions.figures import Record

# Stated, so that a column of nulls has its type and a count beside a null stays whole.
_KINDS = {sa.Integer: "Int64", sa.Float: "Float64", sa.Text: "string", sa.JSON: "string", Moment: "string"}
_DTYPES = {
    column.name: next(dtype for kind, dtype in _KINDS.items() if isinstance(column.type, kind))
    for column in submissions.c
} | {"rank": "Int64", "pareto": "boolean", "num_ties": "Int64"}
_FORMULA = r"^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"


def to_frame(rows: Sequence[Record], columns: Iterable[str]) -> pd.DataFrame:
    def cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

    cells = {name: [cell(row[name]) for row in rows] for name in columns}
    return pd.DataFrame(cells, dtype=object).astype({name: _DTYPES[name] for name in cells})


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which keeps it text."""
    texts = {
        name: frame[name].astype("string[python]").str.replace(_FORMULA, r"'\1", regex=True)
        for name in frame.columns
        if _DTYPES[name] == "string"
    }
    # Quoted, or a spreadsheet that also splits at semicolons would find a formula inside a cell.
    return (
        frame.assign(**texts).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode()
    )


def to_parquet(frame: pd.DataFrame) -> bytes:
    if "timestamp" in frame:
        frame = frame.assign(timestamp=pd.to_datetime(frame["timestamp"], utc=True, format="ISO8601"))
    return frame.to_parquet(index=False)
