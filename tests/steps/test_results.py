import pytest

from modelyard.errors import BadInput
from modelyard.steps.results import MAX_BYTES, from_file, from_value


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": {1, 2}}, "not JSON .*set"),
        (float("nan"), "not JSON"),
        ("\ud800", "not JSON"),
        ("x" * MAX_BYTES, "too large"),
        (nested(33), "nested more than 32"),
    ],
    ids=["set", "nan", "surrogate", "long", "deep"],
)
def test_a_result_that_cannot_be_stored_is_refused_with_the_cause(value, cause):
    with pytest.raises(BadInput, match=cause):
        from_value(value)


def test_a_result_is_what_will_be_read_back():
    assert from_value({1: (True, None, "\u2603")}) == {"1": [True, None, "\u2603"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_tools_write_it(encoding):
    assert from_file('{"ok": "\u00e9"}\r\n'.encode(encoding)) == {"ok": "\u00e9"}


def test_no_file_is_null_and_a_broken_one_is_refused():
    assert from_file(b"") is None
    for content, cause in ((b"ok", "not JSON"), (b"NaN", "not JSON"), (b" " * (MAX_BYTES + 1), "too large")):
        with pytest.raises(BadInput, match=cause):
            from_file(content)
