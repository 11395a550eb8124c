import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantizer.text.decoding import BadText, split_lines
from quantizer.text.literals import parse
from quantizer.text.records import read_records

PIECES = [
    *"{}[](),:'\"\\#\n\t .-e1a\xa0",
    "//",
    "/*",
    "*/",
    "```",
    "\\x",
    "\\U",
    "\\u",
    "True",
    "None",
    '"a":',
]
soup = st.lists(st.sampled_from(PIECES)).map("".join)
texts = st.text() | soup
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
SPELLINGS = [json.dumps, lambda value: json.dumps(value, indent=1, ensure_ascii=False)]


@given(values, st.sampled_from([*SPELLINGS, repr, ascii]), st.sampled_from(["{}", "\n {}\n"]))
def test_json_and_python_spell_the_same_value(value, spell, around):
    assert parse(around.format(spell(value)), 100) == value


@given(
    st.lists(st.dictionaries(texts, values, max_size=2), max_size=3),
    st.sampled_from(SPELLINGS),
    st.sampled_from([3, 20, 1 << 20]),
)
def test_records_are_found_in_a_list_or_one_after_another(records, spell, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("quantizer.text.records._PIECE", piece)
        for text in (spell(records), *(gap.join(map(spell, records)) for gap in ("\n", "", ",\n\n"))):
            assert [record for _, record in read_records(split_lines(text), 1 << 20)] == records


@given(texts)
def test_any_text_gives_a_value_or_a_message(text):
    with contextlib.suppress(BadText):
        value = parse(text, 100)
        assert json.dumps(parse(json.dumps(value), 100)) == json.dumps(value)
    with contextlib.suppress(BadText):
        assert all(type(record) is dict for _, record in read_records(split_lines(text), 1000))


def test_what_people_type_by_hand():
    text = "{'a': (.5, 1., -2.5e3,), # 'it'\n\t\"b\": 'http://x/#y,]', }"
    assert parse(text, 2) == {"a": [0.5, 1.0, -2500.0], "b": "http://x/#y,]"}


def test_what_a_chaiverse_page_shows():
    text = r"""{'stopping_words': ['\n', '</s>'], 'memory_template': "{bot_name}'s\n", 'by_message': False}"""
    expected = {"stopping_words": ["\n", "</s>"], "memory_template": "{bot_name}'s\n", "by_message": False}
    assert parse(text, 2) == expected
    assert parse(f'{{"pasted": {text}, "ours": true}}', 3) == {"pasted": expected, "ours": True}


@pytest.mark.parametrize("text", ["{'a': 1, 'a': 2}", "{1, 2}", "b'a'", "{**a}", "['a'\n'b']", "-" * 100_000])
def test_python_that_is_not_plain_data_is_refused(text):
    with pytest.raises(BadText):
        parse(text, 2)


def test_a_mistake_in_a_record_is_placed_in_its_file():
    with pytest.raises(BadText, match="line 3: not valid JSON"):
        list(read_records(split_lines('[\n{},\n{}, {"a": 1,  b: 2}]'), 100))
