"""One value, written as JSON or as a Python literal, which is how Chaiverse's pages show a submission."""

import ast
import io
import itertools
import json
import tokenize
import warnings
from collections.abc import Iterable
from typing import Any

from quantizer.text.decoding import BadText

_LONGEST_LITERAL = 256 * 1024  # Python's syntax tree takes hundreds of bytes for each character.
_JSON_WORDS = ("true", "false", "null")  # For a literal that was pasted into JSON.


def parse(text: str, depth: int) -> Any:
    """The value, which is nested at most `depth` levels deep."""
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise too_deep(depth) from None
    except json.JSONDecodeError as error:
        value = _parse_literal(text.strip(), error)
    except ValueError as error:
        raise BadText(str(error)) from None
    refuse_deep(value, depth)
    return value


def refuse_deep(value: object, depth: int) -> None:
    level = [value]
    for _ in range(depth + 1):
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise too_deep(depth)


def too_deep(depth: int) -> BadText:
    return BadText(f"it is nested more than {depth} levels deep. Is it the right file?")


def invalid_json(error: json.JSONDecodeError) -> str:
    return (
        f"not valid JSON: {error.msg.lower().removesuffix(' at')}. Use straight quotes, write a backslash as "
        "\\\\ and a line break as \\n, and remove code fences, comments and no-break spaces."
    )


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise BadText(f"the key {key!r:.60} appears twice. Keep one.")
        found[key] = value
    return found


def _parse_literal(text: str, as_json: json.JSONDecodeError) -> Any:
    refusal = BadText(invalid_json(as_json), as_json.lineno, as_json.colno)
    if not 0 < len(text) <= _LONGEST_LITERAL:
        raise refusal if text else BadText("it is empty.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", module="<literal>")  # A backslash that escapes nothing.
            tree = ast.parse(text, "<literal>", "eval")
        _require_commas(text)
        return _value(tree.body)
    except BadText:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        if isinstance(error, SyntaxError) and as_json.doc.startswith("'", as_json.pos):
            refusal = BadText(f"not a valid Python literal: {error.msg:.200}.", error.lineno, error.offset)
        raise refusal from None


def _require_commas(text: str) -> None:
    """Python would join the stopping words 'a' 'b' into one."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    code = (each for each in tokens if each.type not in (tokenize.NL, tokenize.COMMENT))
    for first, second in itertools.pairwise(code):
        if first.type == second.type == tokenize.STRING:
            raise BadText("a comma is missing.", second.start[0], second.start[1] + 1)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict(keys, values):
            return without_repeats(zip(map(str, map(_value, keys)), map(_value, values), strict=True))
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Name(word) if word in _JSON_WORDS:
            return json.loads(word)
    # Through JSON, which refuses sets and bytes, and joins the two halves of an escaped emoji.
    return json.loads(json.dumps(ast.literal_eval(node or "")))
