import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from modelyard.platforms.local.engine import decoders
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import serving
from tests.support.models import VOCABULARY, tiny_model

CONTEXT = 600
TEXT = "Hello there, 猫 and café"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module", params=["shared cache", "copied cache"])
def client(folder, request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "copied cache":
            patch.setattr(decoders, "SHARED_CACHE_TYPES", ())
        with serving(load(folder, max_model_len=CONTEXT)) as client:
            yield client


def post(client, **body):
    return client.post("/v1/completions", json={"echo": True, "temperature": 0} | body).raise_for_status()


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_a_batch_of_token_lists_gets_transformers_own_logprobs(client, folder, max_tokens):
    """lm-evaluation-harness sends this with max_tokens 1. The lengths are around the size of a chunk."""
    lengths = (1, 7, 256, 257, CONTEXT - max_tokens)
    prompts = [random.Random(length).choices(range(VOCABULARY), k=length) for length in lengths]
    reply = post(client, prompt=prompts, max_tokens=max_tokens, logprobs=1, seed=1234).json()

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1).detach()
        (first, *values), (no_top, *tops) = (
            choice["logprobs"][k] for k in ("token_logprobs", "top_logprobs")
        )
        tokens = prompt[1:] + [int(expected[-1].argmax())] * max_tokens
        assert (first, no_top) == (None, None)
        assert values == pytest.approx(
            [expected[i, token].item() for i, token in enumerate(tokens)], abs=1e-4
        )
        best = [max(top.values()) for top in tops]
        assert best == pytest.approx(expected.amax(-1)[: len(tokens)].tolist(), abs=1e-4)
        # The harness tells a greedy token by exact equality.
        assert not max_tokens or values[-1] == best[-1]
    assert reply["usage"]["completion_tokens"] == max_tokens * len(prompts)


def test_the_prompt_comes_back_before_the_same_reply(client):
    options = {"prompt": TEXT, "n": 2, "temperature": 1, "seed": 0, "ignore_eos": True}
    echoed, plain = (post(client, **options, echo=echo).json() for echo in (True, False))
    assert [each["text"] for each in echoed["choices"]] == [TEXT + each["text"] for each in plain["choices"]]
    assert (echoed["usage"], echoed["choices"][0]["logprobs"]) == (plain["usage"], None)


def test_the_tokens_of_an_echoed_prompt_spell_it(client, folder):
    ids = load(folder).tokenizer.encode(TEXT).ids
    [choice] = post(client, prompt=ids, max_tokens=0, logprobs=0).json()["choices"]
    assert (choice["text"], choice["finish_reason"]) == (TEXT, "length")
    assert "".join(choice["logprobs"]["tokens"]) == TEXT


def test_a_stream_echoes_the_same_logprobs(client):
    options = {"prompt": TEXT, "max_tokens": 3, "logprobs": 1, "ignore_eos": True}
    [whole] = post(client, **options).json()["choices"]
    *events, _, _ = post(client, **options, stream=True).text.split("\n\n")
    parts = [json.loads(event.removeprefix("data: "))["choices"][0] for event in events]
    assert "".join(part["text"] for part in parts) == whole["text"]
    for column, values in whole["logprobs"].items():
        assert [value for part in parts for value in part["logprobs"][column]] == values
