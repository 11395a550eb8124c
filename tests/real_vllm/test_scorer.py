import asyncio
import json

import pytest

from modelyard.chat.conversation import Conversation, Message
from modelyard.chat.rewards import ClassifierReward
from modelyard.chat.sampling import Sample
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.measure.safety.classifiers import Classifier
from tests.real_vllm.conftest import RANKER_CONTEXT

REPLIES = ["A walk.", "I think that it would be nice to cook"]


def asking(message):
    return Conversation(chat_history=[Message(sender="User", message=message)])


def test_a_conversation_that_is_too_long_for_the_reward_model_loses_its_start(
    ranker, ranker_folder, reward_of
):
    conversation = asking(" ".join(map(str, range(RANKER_CONTEXT))))
    samples = [Sample(text, "stop", [], "", stopped_in_reasoning=False) for text in REPLIES]
    scores = asyncio.run(ClassifierReward(ranker, load_tokenizer(ranker_folder)).score(conversation, samples))
    assert scores == pytest.approx([reward_of(conversation, text) for text in REPLIES], abs=0.02)


def test_the_safety_classifier_gets_the_logits_of_the_tokens_that_it_sends(ranker, ranker_folder, reward_of):
    tokenizer, config = load_tokenizer(ranker_folder), json.loads((ranker_folder / "config.json").read_text())
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": REPLIES[0]}]
    tokens = tokenizer.apply_chat_template(turns, return_dict=False)
    rows = asyncio.run(Classifier(ranker, tokenizer, config).logits([tokens]))
    assert rows == [[pytest.approx(reward_of(asking("Hello"), REPLIES[0]), abs=0.02)]]
