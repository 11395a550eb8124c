"""Results go to standard output and everything else to standard error, so that `--json` can be piped."""

import contextlib
import json
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console

from modelyard.errors import BadInput

# Markup is off because names, templates and model output are text, whatever brackets they hold.
console = Console(markup=False, highlight=False, emoji=False)
progress = Console(stderr=True, markup=False, highlight=False, emoji=False)

GATE_FAILED = 3

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


def printable(text: str) -> str:
    """Causes quote what models and users wrote, which must not steer a terminal."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)


def warn(text: str) -> None:
    progress.print(printable(text), style="yellow", soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2, allow_nan=False))


def print_change(answer: dict[str, Any], line: Callable[[dict[str, Any]], str], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        console.print(line(answer) + ("" if answer["changed"] else " Nothing changed."), soft_wrap=True)


def print_list(rows: list[Any], line: Callable[[Any], str], as_json: bool, *, if_empty: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        console.print("\n".join(map(line, rows)), soft_wrap=True)
    else:
        progress.print(if_empty)


def print_bytes(chunk: bytes) -> None:
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()


def write_file(path: Path, content: str | bytes) -> None:
    with whole_file(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """It replaces `path` only once the block has succeeded."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open("wb") as file:
                yield file
        else:
            yield from _replacement(path.resolve())
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def _replacement(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".modelyard-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
