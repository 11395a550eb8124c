import json

import pytest

from modelyard.errors import BadInput
from modelyard.submissions import submissions
from modelyard.submissions.formatter import PRESETS
from modelyard.submissions.intake.admission import admit
from modelyard.submissions.schema import parse_submission
from tests.support.installations import SHORT, quick_installation, submitted
from tests.support.models import CHAT_TEMPLATE, tiny_model


@pytest.fixture
def take_in(tmp_path):
    installation, folder = quick_installation(tmp_path), tiny_model(tmp_path / "models/tiny")

    def run(template, file="chat_template.jinja", params=None, **fields):
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        if template:
            (folder / file).write_text(template)
        submission_id = submitted(installation, generation_params=SHORT | (params or {}), **fields)
        stored = submissions.load(installation.database, submission_id)
        return stored.formatter, stored.generation_params.stopping_words

    return run


def test_the_default_is_the_models_own_template_where_it_has_one(take_in):
    assert take_in(CHAT_TEMPLATE) == ("tokenizer", [])
    assert take_in(None) == (PRESETS["default"], ["\n"])
    assert take_in(json.dumps({"chat_template": CHAT_TEMPLATE}), "chat_template.json") == ("tokenizer", [])


def test_what_a_submission_names_is_kept(take_in):
    assert take_in(CHAT_TEMPLATE, formatter="default") == (PRESETS["default"], ["\n"])
    assert take_in(CHAT_TEMPLATE, formatter="chatml") == (PRESETS["chatml"], [])
    assert take_in(CHAT_TEMPLATE, params={"stopping_words": ["\n"]}) == ("tokenizer", ["\n"])
    assert take_in(None, params={"stopping_words": []}) == (PRESETS["default"], [])


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}{{ m.value }}{% endfor %}", "memory, prompt, user messages, bot messages"),
        (
            "{% for m in messages if m.role != 'assistant' %}{{ m.content }}{% endfor %}",
            "prompt: bot messages",
        ),
        ("{% for", "refuses this conversation"),
        ("Be brief. " * 50 + CHAT_TEMPLATE, "max_input_tokens is 64"),
    ],
    ids=["no text", "no replies", "broken", "too long"],
)
def test_a_template_that_would_lose_a_turn_is_refused(take_in, template, cause):
    with pytest.raises(BadInput, match=f"the chat template of .*{cause}"):
        take_in(template)


def test_a_named_formatters_stopping_words_are_known_without_the_model(tmp_path):
    def words(**fields):
        given = parse_submission({"model_repo": "a/b"} | fields)
        return admit(given, quick_installation(tmp_path).settings).generation_params.stopping_words

    assert (words(formatter="vicuna"), words(formatter="chatml"), words()) == (["\n"], [], None)
