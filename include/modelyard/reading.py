"""Read a file that a user named, and name it in every error."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from modelyard.errors import BadInput
from quantizer.text.decoding import BadText, decode, open_file


@contextlib.contextmanager
def errors_about(file: object) -> Iterator[None]:
    try:
        yield
    except BadText as error:
        raise BadInput(error.within(file)) from None
    except OSError as error:
        raise BadInput(f"Cannot read {file}: {error.strerror}. Check the path.") from None


def read_text(path: Path, limit: int) -> str:
    """A file of at most `limit` bytes, whatever editor saved it."""
    with errors_about(path), open_file(path) as file:
        return read_stream(file, path, limit)


def read_stream(stream: BinaryIO, name: object, limit: int) -> str:
    with errors_about(name):
        if len(data := stream.read(limit + 1)) > limit:
            size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
            raise BadText(f"it is larger than the limit of {size}. Is it the right file?")
        return decode(data)
