"""The JSON objects in a file: one on each line, spread over lines as `jq` prints them, or in a list."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from quantizer.text.decoding import BadText
from quantizer.text.literals import invalid_json, refuse_deep, too_deep, without_repeats

MAX_DEPTH = 200

Record = dict[str, Any]

_PIECE = 1 << 20
_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)
_NEXT = re.compile(r"[^\s,]")
_START = re.compile(r"""\s*(?:\[\s*)?\{\s*(?:["'}]|$)|\s*\[\s*$""")


def starts_records(line: str) -> bool:
    """Not at `{user}: Hello` or `[INST] Hello`, with which plain text may start."""
    return bool(_START.match(line))


def read_json_lines(
    lines: Iterator[str], longest: int, *, start: int, loads: Callable[[str], Any]
) -> Iterator[tuple[int, Record]]:
    """`read_records`, three times as fast for as long as each line is one object that `loads` takes."""
    for number, line in enumerate(lines, start):
        try:
            record = line[0] == "{" and loads(line)
        except ValueError:
            record = None
        if type(record) is dict:
            yield number, record
        elif line.strip():
            yield from read_records(itertools.chain([line], lines), longest, start=number)


def read_records(lines: Iterable[str], longest: int, *, start: int = 1) -> Iterator[tuple[int, Record]]:
    """Each object, of at most `longest` characters, with its first line."""
    line, list_line, text = start, 0, ""
    for piece in _pieces(lines):
        text, at = text + piece, 0
        while found := _NEXT.search(text, at):
            line += text.count("\n", at, at := found.start())
            if found[0] == ("]" if list_line else "["):
                list_line, at = 0 if list_line else line, at + 1
            elif decoded := _object_at(text, at, line, longest, is_whole=not piece):
                yield line, decoded[0]
                line += text.count("\n", at, at := decoded[1])
            else:
                break
        text = text[at:]
    if list_line:
        raise BadText("this list never ends. Was the file cut short?", list_line)


def _object_at(text: str, at: int, line: int, longest: int, *, is_whole: bool) -> tuple[Record, int] | None:
    """The object and where it ends, or None if it may go on in the next piece."""
    if text[at] != "{":
        raise BadText("not a JSON object. Write one object on each line, and nothing else.", line)
    try:
        record, end = _DECODER.raw_decode(text, at)
        if end - at > MAX_DEPTH:
            refuse_deep(record, MAX_DEPTH)
    except json.JSONDecodeError as error:
        if is_whole or "\n" in text[error.pos : -1]:
            cut_short = error.pos == len(text) or error.msg.startswith("Unterminated")
            problem = "this object never ends. Was the file cut short?" if cut_short else invalid_json(error)
            raise BadText(problem, line + (0 if cut_short else text.count("\n", at, error.pos))) from None
        record, end = None, len(text)
    except RecursionError:
        raise BadText(too_deep(MAX_DEPTH).problem, line) from None
    except ValueError as error:
        raise BadText(str(error), line) from None
    if end - at > longest:
        raise BadText(f"this object is longer than the limit of {longest:,} characters. Shorten it.", line)
    return None if record is None else (record, end)


def _pieces(lines: Iterable[str]) -> Iterator[str]:
    """The text in pieces of a bounded size, then an empty one."""
    held, size = [], 0
    for line in lines:
        held.append(line)
        if (size := size + len(line)) >= _PIECE:
            text, held, size = "".join(held), [], 0
            yield from (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
    yield from ["".join(held), ""] if held else [""]
