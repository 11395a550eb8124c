import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.errors import BadInput
from modelyard.submissions.files import MAX_BYTES, read_submission
from modelyard.submissions.schema import Submission, parse_submission

FIELDS = {"model_repo": "owner/name", "model_name": "Café", "formatter": {"truncate_by_message": False}}
CLEAN = json.dumps(FIELDS, indent=2, ensure_ascii=False)

scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


def read(tmp_path, data):
    path = tmp_path / "submission.json"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_submission(path)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    assert read(tmp_path, CLEAN.replace("\n", "\r\n").encode(encoding)) == parse_submission(FIELDS)


@pytest.mark.parametrize(
    "text",
    [
        repr(FIELDS),
        f"\n  # Ours\n{CLEAN}",
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace('"formatter"', '"generation_params": {"top_k": null}, "formatter"'),
        """{"model_repo": "owner/name", "model_name": "Caf\\u00e9", "formatter": {'truncate_by_message': false},}""",
    ],
)
def test_what_was_pasted_from_python_or_typed_by_hand_reads_the_same(tmp_path, text):
    assert read(tmp_path, text) == parse_submission(FIELDS)


def test_a_lone_stopping_word_needs_no_list(tmp_path):
    text = json.dumps(FIELDS | {"generation_params": {"stopping_words": "\n"}})
    assert read(tmp_path, text).generation_params.stopping_words == ["\n"]


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_paths_are_relative_to_the_file(tmp_path, slash):
    paths = {"model_repo": " ./model", "reward_model": "./ranker", "calibration": "texts/a.txt"}
    fields = {field: path.replace("/", slash) for field, path in paths.items()}
    submission = read(tmp_path, json.dumps(fields | {"quantization": "q4"}))
    for field, path in paths.items():
        assert getattr(submission, field) == str(tmp_path / path.strip())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("[]", "one JSON object"),
        ('{\n  "model_repo": "a/b"\n  "revision": "x"}', "line 3, column 3"),
        ("{\u201cmodel_repo\u201d: 1}", "column 2: .* straight quotes"),
        (f"```json\n{CLEAN}\n```", "line 1, .* remove code fences"),
        ("{'model_repo': 'a/b}", "not a valid Python literal: unterminated string"),
        ('{"model_repo": "C:\\models"}', r"invalid \\escape.* write a backslash as"),
        ('{"formatter": {"bot_template": "one\ntwo"}}', "control character.* a line break as"),
        ("{'generation_params': {'stopping_words': ['a' 'b']}}", "column 47: a comma is missing"),
        ('{"model_repo": "a/b"}\n{"model_repo": "c/d"}', "line 2, column 1: .* extra data"),
        ('{"model_repo": "a/b", "revision": 1.10}', "revision: should be text. Put it in quotes"),
        ("{\\rtf1\\ansi", "this file is rich text"),
        ('{"model_repo": "a/b", "model_repo": "c/d"}', "appears twice"),
        ('{"model_repo": __import__("os").getcwd()}', "not valid JSON"),
        ("[" * 100_000, "nested more than"),
        (" " * (MAX_BYTES + 1), "larger than the limit of 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_gets_its_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


@given(
    st.sampled_from(list(Submission.model_fields)),
    values | st.sampled_from(["~nobody-here/x", "\ud800", "/\0"]),
)
def test_any_value_is_refused_or_can_be_stored(field, value):
    with contextlib.suppress(BadInput):
        submission = parse_submission({"model_repo": "a/b", "quantization": "q4", field: value})
        assert json.loads(submission.model_dump_json())["model_repo"] == submission.model_repo


def test_a_name_that_is_also_a_folder_is_not_guessed_at(tmp_path):
    (tmp_path / "owner/name").mkdir(parents=True)
    (tmp_path / "owner/name/config.json").touch()
    with pytest.raises(BadInput, match=r"Write './owner/name' for the folder"):
        read(tmp_path, CLEAN)
    assert read(tmp_path, '{"model_repo": "hf://owner/name"}').model_repo == "owner/name"
