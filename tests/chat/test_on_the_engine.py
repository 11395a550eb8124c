"""Chat against the real engine, with tiny models whose own outputs are the reference."""

import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from modelyard.chat.rewards import ClassifierReward
from modelyard.endpoint import Endpoint
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import serving
from tests.support.chats import chat_at, conversation, tiny_tokenizer
from tests.support.models import tiny_model, write_tokenizer

LONG = conversation(*["How are you today? " * 3] * 30, memory="Kind.")


def endpoint_of(client):
    return Endpoint(str(client.base_url), "tiny")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def endpoint(folder):
    with serving(load(str(folder), max_model_len=128)) as client:
        yield endpoint_of(client)


def test_a_full_prompt_and_its_reply_fit_a_service_of_exactly_that_context(endpoint):
    chat = chat_at(endpoint, max_input_tokens=120, max_output_tokens=8, stopping_words=[], temperature=0)
    reply = asyncio.run(chat.reply(LONG))
    assert 90 < reply.input_tokens <= 120
    assert (reply.output_tokens, reply.candidates[0].finish_reason) == (8, "length")


def test_cutting_at_a_fifth_stopping_word_gives_what_the_server_would_have(endpoint):
    def greedy(*words):
        chat = chat_at(
            endpoint, max_input_tokens=100, max_output_tokens=24, temperature=0, stopping_words=words
        )
        return asyncio.run(chat.reply(LONG)).candidates[0]

    word = next(letter for letter in greedy().text[3:] if letter.isascii() and letter.isalnum())
    by_server, by_us = greedy(word), greedy("never1", "never2", "never3", "never4", word)
    assert (by_us.text, by_us.finish_reason) == (by_server.text, "stop")
    assert by_us.score == pytest.approx(by_server.score, abs=1e-4)


def test_candidates_get_the_reward_models_own_logits_even_past_its_context(endpoint, folder, tmp_path):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(folder, num_labels=1, dtype="float32")
    model = AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    with serving(load(str(tmp_path), max_model_len=32)) as client:
        reward = ClassifierReward(endpoint_of(client))
        chat = chat_at(endpoint, reward, max_input_tokens=120, max_output_tokens=4, best_of=3)
        reply = asyncio.run(chat.reply(conversation("Tell me more. " * 4)))
    for candidate in reply.candidates:
        tokens = tiny_tokenizer().encode(f"Sam: {'Tell me more. ' * 4}\nAva: {candidate.text}")
        assert len(tokens) > 32
        assert candidate.score == pytest.approx(model(torch.tensor([tokens[-32:]])).logits.item(), abs=1e-4)


def test_a_stream_gives_the_same_reply_piece_by_piece(endpoint):
    chat = chat_at(endpoint, max_input_tokens=100, max_output_tokens=24, temperature=0, stopping_words=[])
    pieces = []

    async def collect(text):
        pieces.append(text)

    async def stream():
        return await (await chat.sampler(LONG)).stream(collect)

    (sample, used), whole = asyncio.run(stream()), asyncio.run(chat.reply(LONG))
    assert len(pieces) > 1
    assert ("".join(pieces), sample.finish_reason, used) == (
        whole.model_output,
        "length",
        whole.output_tokens,
    )
