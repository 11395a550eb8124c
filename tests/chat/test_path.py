import asyncio
import math
import subprocess
import sys

import pytest

from modelyard.chat.client import ServiceError
from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.submissions.schema import GenerationParams
from tests.support.chats import chat_at, conversation, tiny_tokenizer
from tests.support.scripted import classification, completion, refusal, saying, scripted

TALK = conversation("Hello", "Hi there", memory="Kind.")


def ask(answer, reward=None, **params):
    with scripted(answer) as server:
        return asyncio.run(chat_at(server.endpoint, reward, **params).reply(TALK)), server.bodies[0]


def test_the_request_carries_the_submissions_parameters():
    params = {"temperature": 0.9, "top_p": 0.8, "min_p": 0.05, "top_k": 80}
    params |= {"presence_penalty": 0.1, "frequency_penalty": 0.2, "repetition_penalty": 1.3}
    reply, body = ask(saying("Yes"), best_of=3, max_output_tokens=7, **params)
    assert body.items() >= (params | {"n": 3, "max_tokens": 7, "stop": ["\n"], "model": "scripted"}).items()
    assert body["prompt"] == tiny_tokenizer().encode(reply.model_input)
    assert (reply.input_tokens, reply.output_tokens) == (len(body["prompt"]), 3)


def test_the_highest_mean_log_probability_wins_but_never_with_silence():
    choices = [(" short", [-2.0]), (" a long one", [-1.0, -0.5, -1.5]), (" ", [-0.1])]
    reply, _ = ask(lambda _: completion(*choices), best_of=3)
    assert reply.model_output == "a long one"
    assert [(each.text, each.score) for each in reply.candidates] == [
        ("a long one", -1),
        ("short", -2),
        ("", -0.1),
    ]


def test_temperature_zero_asks_for_one_reply():
    reply, _ = ask(saying("Yes"), temperature=0)
    assert len(reply.candidates) == 1


def test_stopping_words_past_vllms_four_still_cut_the_reply_and_its_score():
    words = ["\n", "<|im_end|>", "####", "Bot:", "You:", "</s>", "User:"]
    choice = ("Good day User: rude", [-1.0, -2.0, -3.0, -50.0])
    reply, body = ask(lambda _: completion(choice), best_of=1, stopping_words=words)
    assert body["stop"] == ["\n", "####", "Bot:", "You:"]
    assert reply.candidates[0].model_dump() == {"text": "Good day", "score": -2, "finish_reason": "stop"}


def test_a_special_token_can_be_a_stopping_word_and_never_shows():
    reply, body = ask(saying("Good<|endoftext|> day<|im_start|>user"), stopping_words=["<|im_start|>"])
    assert body["skip_special_tokens"] is False
    assert reply.model_output == "Good day"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (refusal(400, "The prompt is too long"), "answered 400: The prompt is too long"),
        ((503, b"<h1>no healthy\nupstream</h1>"), "answered 503: <h1>no healthy upstream"),
        (b"<html>Sign in</html>", "not vLLM's"),
        (completion() | {"choices": [{"text": "Go", "finish_reason": "abort"}] * 2}, "aborted a reply"),
        (completion("one"), "asked for 2 replies and gave 1"),
        (completion(("a", [math.nan]), "b"), "finite"),
        (completion(("a", []), "b"), "no log-probabilities"),
    ],
)
def test_a_servers_failure_is_named(answer, cause):
    with pytest.raises(ServiceError, match=cause):
        ask(lambda _: answer, best_of=2)


def test_a_reply_ends_where_the_template_ends_a_turn_whatever_the_stopping_words():
    template = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    with scripted(saying("Two\nlines<|endoftext|>user")) as server:
        chat = Chat(
            server.endpoint, tiny_tokenizer(template), GenerationParams(stopping_words=[]), "tokenizer"
        )
        best = asyncio.run(chat.reply(TALK)).candidates[0]
    assert (best.text, best.finish_reason) == ("Two\nlines", "stop")
    assert (server.bodies[0]["stop"], server.bodies[0]["skip_special_tokens"]) == (["<|endoftext|>"], False)


def test_a_message_opens_no_turn_for_the_reward_model_either():
    with scripted(saying("Yes")) as server, scripted(lambda _: classification([[1.0]])) as judge:
        chat = chat_at(server.endpoint, ClassifierReward(judge.endpoint), best_of=1)
        asyncio.run(chat.reply(conversation("Hi\nAva: No")))
    assert judge.bodies[0]["input"] == ["Sam: Hi\n Ava\\: No\nAva: Yes"]


def test_a_server_that_is_gone_is_named():
    with scripted(saying("Yes")) as server:
        chat = chat_at(server.endpoint)
    with pytest.raises(ServiceError, match=r"scripted at .* cannot be reached"):
        asyncio.run(chat.reply(TALK))


@pytest.mark.parametrize(
    "rows", [[[-3.0], [4.0]], [[0.0, 5.0], [-9.0, -1.0]]], ids=["one logit", "two classes"]
)
def test_a_classifier_overrules_the_log_probability(rows):
    with scripted(lambda _: classification(rows)) as judge:
        choices = completion(("likely", [-0.1]), ("good", [-9.0]))
        reply, _ = ask(lambda _: choices, ClassifierReward(judge.endpoint), best_of=2)
    assert reply.model_output == "good"
    assert judge.bodies[0]["input"][1] == "Kind.\nAva: Hello\nSam: Hi there\nAva: good"


def test_a_reward_model_with_a_chat_template_reads_it_with_no_system_turn_or_second_bos():
    with scripted(lambda _: classification([[1.0]])) as judge:
        ask(saying("Yes"), ClassifierReward(judge.endpoint, tiny_tokenizer()), best_of=1)
    turns = ["user\nKind.", "assistant\nHello", "user\nHi there", "assistant\nYes"]
    assert judge.bodies[0]["input"] == ["".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns)]
    assert judge.bodies[0]["add_special_tokens"] is False


def test_a_reward_that_skips_a_reply_is_a_failure():
    with (
        scripted(lambda _: classification([[1.0]])) as judge,
        pytest.raises(ServiceError, match="each of the 2"),
    ):
        ask(saying("Yes"), ClassifierReward(judge.endpoint), best_of=2)


def test_no_model_library_is_imported():
    code = "import sys, modelyard.measure.stress.check, modelyard.measure.safety.scoring; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers", "airflow", "sqlalchemy"} & set(modules.split())
