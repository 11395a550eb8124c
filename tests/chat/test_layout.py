import pytest

from modelyard.chat.prompt import PromptBuilder
from modelyard.submissions.formatter import PRESETS, Formatter
from tests.support.chats import tiny_tokenizer


def each_turn(text):
    return "{% for m in messages %}" + text + "{% endfor %}"


@pytest.mark.parametrize(
    ("formatter", "stopping_words", "end_tags"),
    [
        (PRESETS["default"], ["\n"], []),
        (PRESETS["vicuna"], ["\n"], []),
        (PRESETS["chatml"], [], ["<|im_end|>", "<|im_start|>"]),
        (Formatter(bot_template="{message}</s>\n"), [], ["</s>"]),
        (Formatter(bot_template="{message}\n\n"), ["\n\n"], []),
        (Formatter(bot_template='{bot_name}: "{message}"\n'), ['"\n'], []),
        (Formatter(bot_template="{message}", user_template="\n{user_name}: {message}"), ["\n"], []),
        (Formatter(bot_template="{message} ", user_template="USER: {message}"), ["USER:"], []),
        (each_turn("{{ m.role }}: {{ m.content }}\n"), ["\n"], []),
        (each_turn("{{ m.role }}: {{ m.content }}\n") + "assistant:", ["\n"], []),
        (each_turn("{{ m.content }}<|endoftext|>"), [], ["<|endoftext|>"]),
        (each_turn("<|{{ m.role }}|>\n{{ m.content }}"), [], ["<|user|>"]),
    ],
)
def test_the_end_of_a_turn_is_read_off_the_template(formatter, stopping_words, end_tags):
    if isinstance(formatter, str):
        layout = PromptBuilder(tiny_tokenizer(formatter), "tokenizer").layout
    else:
        layout = PromptBuilder(tiny_tokenizer(), formatter).layout
    assert (layout.stopping_words, layout.end_tags) == (stopping_words, end_tags)
