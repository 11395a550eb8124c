"""Rows as CSV, JSON or Parquet: the one way out for `rate`, `leaderboard` and `export`."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from modelyard.errors import BadInput


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


def format_for_stdout(asked: Format | None, as_json: bool) -> Format | None:
    if as_json and asked not in (None, Format.JSON):
        raise BadInput(f"--json and --format {asked} disagree. Leave one out.")
    if asked is Format.PARQUET and sys.stdout.isatty():
        raise BadInput("Parquet is not text. Send it to a file.")
    return Format.JSON if as_json else asked


def format_of(file: Path) -> Format:
    try:
        return Format(file.suffix[1:].lower())
    except ValueError:
        raise BadInput(f"{file} should end in .csv, .json or .parquet. Or give --format.") from None


def encode(rows: Sequence[dict[str, Any]], row_type: type, kind: Format) -> bytes:
    if kind is Format.JSON:  # Not by pandas, which would round the numbers.
        return f"{json.dumps(rows, indent=2, allow_nan=False)}\n".encode()
    from modelyard.submissions import exports

    frame = exports.to_frame(rows, row_type)
    return exports.to_csv(frame) if kind is Format.CSV else exports.to_parquet(frame)
