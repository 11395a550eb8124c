from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.chat.prompt import Prompt
from modelyard.chat.sampling import Choice, Stops, read_choice
from modelyard.chat.special import SpecialTokens
from modelyard.chat.streaming import ReplyFilter
from tests.support.chats import conversation, tiny_tokenizer

PROMPT = Prompt("Bot:", [], conversation(), 0, [], "")
PARTS = ["a", "b", "c", " ", "\n", "猫", "<", "<think>", "</think>", "<|im_start|>", "<|im_end|>", "[THINK]"]


@cache
def special(*added):
    return SpecialTokens(tiny_tokenizer(added=added))


@settings(max_examples=300)
@given(
    text=st.lists(st.sampled_from(PARTS), max_size=12).map("".join),
    words=st.lists(st.sampled_from(["\n", "\n\n", "abc", "b", "c a", "<t"]), max_size=3),
    opened=st.sampled_from(["", "<think>"]),
    added=st.sampled_from([(), ("<think>", "</think>")]),
    size=st.integers(1, 9),
)
def test_however_the_text_is_cut_up_a_stream_adds_up_to_the_whole_reply(text, words, opened, added, size):
    stops = Stops(words, ["<|im_end|>"], special(*added))
    certain = ReplyFilter(replace(PROMPT, reasoning_tag=opened), stops.words, stops.tags, stops.special)
    sent = "".join(certain.push(text[start : start + size]) for start in range(0, len(text), size))
    reply = read_choice(Choice(text=text), stops, opened).text
    assert reply.startswith(sent)
    assert sent + certain.rest_of(reply) == reply


def test_only_what_may_begin_a_stopping_word_is_held_back():
    certain = ReplyFilter(PROMPT, ["User:"], [], special())
    assert list(map(certain.push, [" Hi", " Us", "ually", " User", ": no", "!"])) == [
        "Hi",
        "",
        " Usually",
        "",
        "",
        "",
    ]


@pytest.mark.parametrize(("prompt", "sent"), [("Bot:", ""), ("<think>\n\n</think>\n\n", "Well")])
def test_a_model_that_may_be_reasoning_without_a_tag_is_held_back_unless_the_prompt_closed_that(prompt, sent):
    assert ReplyFilter(replace(PROMPT, text=prompt), [], [], special("</think>")).push("Well") == sent
