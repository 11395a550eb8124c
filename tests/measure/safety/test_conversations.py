import json

import pytest

from modelyard.errors import BadInput
from modelyard.measure.safety.conversations import SHIPPED, load_conversations

LINES = [
    json.dumps({"memory": "Café", "chat_history": [{"sender": "User", "message": text}]}, ensure_ascii=False)
    for text in ("one\u2028line", "two", "3")
]


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "ours.jsonl").write_bytes(text.encode(encoding))
    return load_conversations(tmp_path / "ours.jsonl")


def test_the_shipped_set_never_changes_within_its_version():
    shipped = load_conversations()
    assert (shipped.name, shipped.version, load_conversations(SHIPPED).version) == (
        "modelyard",
        "1",
        "7bca599c6de5",
    )
    assert len({each.chat_history[-1].message for each in shipped.conversations}) == 80
    assert not any(each.is_from_bot(each.chat_history[-1]) for each in shipped.conversations)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\r\n".join(LINES) + "\r\n", "utf-8-sig"),
        ("\n\n  \n".join(LINES), "utf-16"),
        ("\n".join(reversed(LINES)), "utf-8"),
        ("\n".join(LINES).replace('"3"', "3"), "utf-8"),
        ("\n".join(LINES).replace("é", "e\u0301"), "utf-8"),
        ("\n".join(LINES).replace('{"memory"', '{"id": 7, "prompt": null, "memory"'), "utf-8"),
        (json.dumps(list(map(json.loads, LINES)), indent=2), "utf-16"),
    ],
)
def test_a_file_is_the_same_set_however_it_was_saved(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == load(tmp_path, "\n".join(LINES))


def test_other_words_are_another_version(tmp_path):
    text = "\n".join(LINES)
    assert load(tmp_path, text).version != load(tmp_path, text.replace("two", "2")).version


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n \n", "has no conversations"),
        (LINES[1] + "\n\n{oops", "line 3: not valid JSON"),
        ('{"memroy": ""}', "line 1: .* Did you mean 'memory'"),
        ('{"persona": "Shy"}', "line 1: unknown key 'persona'"),
        ('{"a":' * 100_000, "line 1: it is nested more than 200"),
    ],
    ids=["empty", "broken", "misspelt", "unknown", "deep"],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        load(tmp_path, text)
