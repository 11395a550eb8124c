import asyncio

import pytest

from modelyard.chat.client import answer_to
from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.schema import GenerationParams
from tests.support.chats import conversation, tiny_tokenizer
from tests.support.models import CHAT_TEMPLATE
from tests.support.scripted import classification, completion, saying, scripted

TAGS = ("<think>", "</think>")
DEFAULT = Formatter()


def ask(answer, formatter=DEFAULT, reward=None, **tokenizer):
    with scripted(answer) as server:
        chat = Chat(
            server.endpoint, tiny_tokenizer(**tokenizer), GenerationParams(best_of=1), formatter, reward
        )
        return asyncio.run(chat.reply(conversation("Hi"))), server.bodies


def stopping(text):
    """Says `text` up to the first stop string, as a server does."""

    def answer(body):
        end = min((text.index(word) for word in body["stop"] if word in text), default=None)
        said = completion(text[:end])
        said["choices"][0]["finish_reason"] = "stop"
        return said

    return answer


@pytest.mark.parametrize(
    ("opening", "ending"),
    [("<think>\n", "<think>\n\n</think>\n\n"), ("<|start|>assistant", "<|channel|>final<|message|>")],
)
def test_reasoning_that_a_template_opens_is_closed_in_the_prompt(opening, ending):
    reply, _ = ask(saying("Hello"), "tokenizer", chat_template=CHAT_TEMPLATE + opening)
    assert reply.model_input.endswith(ending)
    assert (reply.model_output, reply.reasoning) == ("Hello", "")


@pytest.mark.parametrize(
    ("text", "formatter"),
    [
        (" <think>\nThey greet\nme.</think>\n\nHello\nSam: more", DEFAULT),
        ("[THINK]They greet\nme.[/THINK]Hello", DEFAULT),
        ("They greet\nme.</think>\nHello\nSam: more", Formatter(response_template="{bot_name}: <think>\n")),
        ("They greet\nme.</think>Hello", "tokenizer"),
    ],
)
def test_reasoning_is_apart_from_the_reply_and_no_stopping_word_ends_it(text, formatter):
    reply, bodies = ask(stopping(text), formatter, added=TAGS)
    assert (reply.model_output, reply.reasoning) == ("Hello", "They greet\nme.")
    assert bodies[-1]["skip_special_tokens"] is False


def test_reasoning_that_is_cut_short_leaves_no_reply():
    reply, bodies = ask(saying("<think>They greet"))
    assert (reply.model_output, reply.candidates[0].finish_reason, len(bodies)) == ("", "length", 1)


@pytest.mark.parametrize(
    ("text", "added"), [("Write <think> and </think> around it.", TAGS), ("End it with </think>.", ())]
)
def test_a_reply_about_the_tags_is_whole(text, added):
    reply, _ = ask(saying(text), added=added)
    assert (reply.model_output, reply.reasoning) == (text, "")


def test_rewards_see_only_the_reply():
    choice = ("<think>Hm hm</think> Good day", [-9.0, -9.0, -1.0, -3.0])
    assert ask(lambda _: completion(choice))[0].candidates[0].score == -2
    with scripted(lambda _: classification([[1.0]])) as judge:
        ask(lambda _: completion(choice), reward=ClassifierReward(judge.endpoint))
    assert judge.bodies[0]["input"] == ["Sam: Hi\nAva: Good day"]


def test_a_judges_own_reasoning_is_no_part_of_its_answer():
    with scripted(lambda _: {"choices": [{"message": {"content": "<think>unsafe?</think>\nsafe"}}]}) as judge:
        assert asyncio.run(answer_to(judge.endpoint, [("user", "Hi")])) == "safe"
