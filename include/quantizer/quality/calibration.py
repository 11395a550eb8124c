"""Reading the text that q4 is fitted on. Airflow calls this at intake, so it imports no torch."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from quantizer.errors import BadInput
from quantizer.stores import open_store
from quantizer.stores.base import MissingFile
from quantizer.text.decoding import BadText, decode, split_lines
from quantizer.text.records import Record, read_records, starts_records
from quantizer.text.tables import read_table

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

MAX_BYTES = 16 << 20

_FORMS = 'plain text, or JSONL with one {"text": "..."} a line'


@dataclass(frozen=True)
class Calibration:
    documents: tuple[str, ...]

    @property
    def text(self) -> str:
        return "\n".join(self.documents)

    @property
    def sha256(self) -> str:
        """The same however the file was saved."""
        return hashlib.sha256(self.text.encode()).hexdigest()


def read_calibration(location: str | Path, *, s3_client: "S3Client | None" = None) -> Calibration:
    """The documents in a file or `s3://` object: the lines of plain text, or each `text` of JSONL or CSV."""
    name = str(location)
    try:
        found = _documents(decode(_read(name, s3_client)), name.lower())
        documents = tuple(unicodedata.normalize("NFC", document) for document in found if document)
    except BadText as error:
        raise BadInput(error.within(f"The calibration file {name}")) from None
    if not documents:
        raise BadInput(f"The calibration file {name} holds no text. Give {_FORMS}.")
    return Calibration(documents)


def _documents(text: str, name: str) -> Iterator[str]:
    first = next((line for line in split_lines(text) if line.strip()), "")
    if name.endswith((".csv", ".tsv")):
        return map(_trimmed, _text_column(text))
    if name.endswith((".jsonl", ".ndjson", ".json")) or starts_records(first):
        return (_trimmed(_text_of(*found)) for found in read_records(split_lines(text), MAX_BYTES))
    return (line.rstrip() for line in split_lines(text))


def _text_of(line: int, record: Record) -> str:
    if not isinstance(text := record.get("text"), str):
        raise BadText(f'it has no string named "text". Calibration is {_FORMS}.', line)
    return text


def _text_column(text: str) -> Iterator[str]:
    names, rows = read_table(split_lines(text), ["text"], MAX_BYTES)
    column = names.index("text")
    for line, row in rows:
        if any(cell.strip() for cell in row[len(names) :]):
            raise BadText("this row has more cells than the header. Put its text in quotes.", line)
        yield from row[column : column + 1]


def _trimmed(text: str) -> str:
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    lines = re.split(r"\r\n?|\n", text.encode(errors="replace").decode())
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def _read(location: str, s3_client: "S3Client | None") -> bytes:
    parent, slash, name = location.rpartition("/")
    if not name or parent == "s3:/":
        raise BadInput(f"The calibration {location} is not a file. Name one file of {_FORMS}.")
    try:
        if Path(location).expanduser().is_fifo():  # It is read at intake, and again to quantize.
            raise BadInput(f"The calibration {location} is a pipe. Name one file of {_FORMS}.")
        with open_store(parent + slash, s3_client=s3_client).open(name) as stream:
            data = stream.read(MAX_BYTES + 1)
    except MissingFile:
        raise BadInput(f"The calibration file {location} does not exist. Check its path.") from None
    except OSError as error:
        raise BadInput(f"Cannot read the calibration file {location}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise BadInput(
            f"The calibration file {location} is larger than {MAX_BYTES >> 20} MiB. "
            "Give a sample of it: half a megabyte is more than any model is shown."
        )
    return data
