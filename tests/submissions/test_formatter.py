import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.submissions.formatter import Formatter, fill
from modelyard.submissions.schema import parse_submission

# From Chaiverse's public submission pages.
PUBLISHED = {
    "default": {
        "memory_template": "{bot_name}'s Persona: {memory}\n####\n",
        "prompt_template": "{prompt}\n<START>\n",
        "bot_template": "{bot_name}: {message}\n",
        "user_template": "{user_name}: {message}\n",
        "response_template": "{bot_name}:",
    },
    "vicuna": {
        "memory_template": "### Instruction:\n{memory}\n",
        "prompt_template": "### Input:\n{prompt}\n",
        "bot_template": "{bot_name}: {message}\n",
        "user_template": "{user_name}: {message}\n",
        "response_template": "### Response:\n{bot_name}:",
    },
    "chatml": {
        "memory_template": "<|im_start|>system\n{memory}<|im_end|>\n",
        "prompt_template": "<|im_start|>user\n{prompt}<|im_end|>\n",
        "bot_template": "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
        "user_template": "<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
        "response_template": "<|im_start|>assistant\n{bot_name}:",
    },
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_presets_are_the_published_ones(name):
    formatter = parse_submission({"model_repo": "a/b", "formatter": name}).formatter
    assert formatter.model_dump() == PUBLISHED[name] | {"truncate_by_message": True}


def test_what_is_left_out_is_the_default_and_what_is_empty_stays_empty():
    formatter = parse_submission({"model_repo": "a/b", "formatter": {"memory_template": ""}}).formatter
    assert formatter.memory_template == ""
    assert formatter.prompt_template == PUBLISHED["default"]["prompt_template"]


@pytest.mark.parametrize(
    "text", ["{{ x }}", "{% if y %}", "$(HF_TOKEN)", '{"role": "user"}', "{", "}{", "{}"]
)
def test_other_braces_are_text(text):
    assert fill(Formatter(prompt_template=text).prompt_template, {}) == text


@given(st.text() | st.sampled_from(["{message}", "{bot_name}", r"\1"]), st.text())
def test_values_are_never_read_as_templates(name, message):
    assert fill("{bot_name}: {message}", {"bot_name": name, "message": message}) == f"{name}: {message}"
