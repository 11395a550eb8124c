import asyncio
import math
import random

import pytest

from modelyard.chat.client import ServiceError
from modelyard.endpoint import Endpoint
from modelyard.measure.replies.check import check_replies
from modelyard.measure.replies.faults import repeated_share
from modelyard.measure.replies.perplexity import MAX_TOKENS, TEXT
from modelyard.measure.replies.settings import ReplyCheckSettings
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import serving
from tests.support.chats import chat_at, tiny_tokenizer
from tests.support.models import tiny_model
from tests.support.scripted import language_model, refusal, saying, scripted


def checked(answer, rules=None, **params):
    with scripted(answer) as server:
        chat = chat_at(server.endpoint, **{"best_of": 2} | params)
        return asyncio.run(check_replies(chat, tiny_tokenizer(), ReplyCheckSettings(**rules or {})))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "12 of 12 replies were empty. Check that the formatter"),
        ("\nThe stopping word came first.", "empty"),
        ("<think>Let me see", "still reasoning"),
        (" the and to" * 8, "12 of 12 replies were mostly repetition"),
        ("Well, let me say this: " + "I am a very helpful bot. " * 4, "repetition"),
        ("哈" * 30, "repetition"),
    ],
)
def test_a_broken_model_fails_with_the_cause(text, cause):
    result = checked(language_model(text))
    assert not result.passed
    assert cause in result.cause


@pytest.mark.parametrize(("text", "tokens"), [("I see.", 64), (" the and to" * 5, 15), (TEXT, 512)])
def test_a_terse_model_and_a_loop_too_short_to_judge_pass(text, tokens):
    assert checked(language_model(text), max_output_tokens=tokens).passed


@pytest.mark.parametrize(
    ("empty", "rules", "passed"), [(6, {}, True), (7, {}, False), (12, {"max_empty_share": 1}, True)]
)
def test_it_takes_more_than_the_allowed_share_to_fail(empty, rules, passed):
    result = checked(
        lambda body: saying("" if body.get("seed", 0) >= 2 * (12 - empty) else "Yes.")(body), rules
    )
    assert result.passed == passed
    assert [reply.faults for reply in result.replies] == [["empty"]] * empty + [[]] * (12 - empty)


@pytest.mark.parametrize(("ratio", "passed"), [(1, True), (9.9, True), (10.1, False)])
def test_perplexity_may_be_ten_times_that_of_guessing(ratio, passed):
    expected = ratio * len(tiny_tokenizer())
    result = checked(language_model("Yes.", -math.log(expected)))
    assert (result.passed, result.perplexity) == (passed, pytest.approx(expected))


@pytest.mark.parametrize("logprob", [-9999.0, None, math.nan])
def test_a_perplexity_beyond_all_numbers_fails_and_can_be_stored(logprob):
    result = checked(language_model("Yes.", logprob))
    assert "perplexity" in result.cause
    assert math.isfinite(result.perplexity)


@pytest.mark.parametrize(("context", "longest"), [(60, 63), (4000, MAX_TOKENS)])
def test_the_plain_text_is_short_and_fits_the_context(context, longest):
    bodies = []
    checked(
        lambda body: bodies.append(body) or saying("Yes.")(body),
        max_input_tokens=context,
        max_output_tokens=4,
    )
    assert [len(body["prompt"]) for body in bodies if body.get("echo")] == [longest]


def test_a_server_that_cannot_score_a_prompt_is_a_warning_but_one_that_fails_is_an_error():
    def echoing(status):
        return lambda body: refusal(status, "no") if body.get("echo") else saying("Yes.")(body)

    for answer in (echoing(400), saying("Yes.")):
        result = checked(answer)
        assert (result.passed, result.perplexity) == (True, None)
        assert "not measured" in result.warnings[-1]
    with pytest.raises(ServiceError, match="500"):
        checked(echoing(500))


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        ("Yes.\n", []),
        ("Yes, and", ["No reply ended"]),
        ("Yes. <START>\n", ["markers"]),
        ("Yes.<|eot_id|>\n", ["markers"]),
        ("Yes. User: Why?\n", ["speak for the user"]),
    ],
)
def test_lesser_faults_are_warnings(text, warnings):
    result = checked(language_model(text))
    assert result.passed
    assert all(words in warning for words, warning in zip(warnings, result.warnings, strict=True))


def scale_the_head(tensors):
    tensors["lm_head.weight"] *= 30


def always_say(token):
    def edit(tensors):
        tensors["model.embed_tokens.weight"][:] = 1
        tensors["lm_head.weight"][token] = 1

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(None, None), (scale_the_head, "perplexity"), (always_say(2), "empty"), (always_say(70), "repetition")],
)
def test_on_the_real_engine_an_untrained_model_passes_and_a_damaged_one_does_not(tmp_path, damage, cause):
    with serving(load(str(tiny_model(tmp_path, edit=damage)))) as client:
        chat = chat_at(Endpoint(str(client.base_url), "tiny"), best_of=2, max_output_tokens=24)
        result = asyncio.run(check_replies(chat, tiny_tokenizer(), ReplyCheckSettings()))
    assert cause in result.cause if cause else result.passed


def test_any_phrase_said_three_times_is_a_loop_and_no_random_text_is():
    draw = random.Random(0)
    for _ in range(200):
        text = "".join(draw.choices("abcdefghijklmnopqrst \ufffd", k=draw.randint(16, 300)))
        assert repeated_share(text) < 0.5 < repeated_share(text[: draw.randint(1, 40)] * 3)
