"""Results go to standard output and everything else to standard error, so that `--json` can be piped."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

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


def write_file(path: Path, content: str | bytes) -> None:
    try:
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Check the path.") from None
