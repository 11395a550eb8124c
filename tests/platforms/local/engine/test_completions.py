import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPConnection

import openai
import pytest

from modelyard.endpoint import Endpoint
from modelyard.platforms.local.engine.loading import load
from modelyard.services.counters import Counters, read_counters
from tests.platforms.local.engine.serving import counters, serving
from tests.support.models import VOCABULARY, tiny_model

PROMPT = "Hello there, how are you"
SEEDED = {"seed": 3, "max_tokens": 24, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def loaded(folder):
    return load(folder)


@pytest.fixture(scope="module")
def client(loaded):
    with serving(loaded) as client:
        yield client


def post(client, **body):
    return client.post("/v1/completions", json={"model": "tiny", "prompt": PROMPT} | body)


def complete(client, **body):
    return post(client, **body).raise_for_status().json()


def texts(client, **body):
    return [choice["text"] for choice in complete(client, **body)["choices"]]


def stream(client, **body):
    *events, done, rest = post(client, stream=True, **body).raise_for_status().text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def test_the_openai_client_gets_n_choices_and_true_usage(client, loaded):
    api = openai.OpenAI(base_url=str(client.base_url.join("/v1")), api_key="none", http_client=client)
    reply = api.completions.create(
        model="tiny", prompt=PROMPT, n=3, max_tokens=5, logprobs=2, seed=0, extra_body={"ignore_eos": True}
    )

    assert [model.id for model in api.models.list()] == ["tiny"]
    assert [(c.index, c.finish_reason) for c in reply.choices] == [(i, "length") for i in range(3)]
    assert len({choice.text for choice in reply.choices}) == 3
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        len(loaded.tokenizer.encode(PROMPT)),
        15,
    )
    logprobs = reply.choices[0].logprobs
    assert logprobs.text_offset == [len("".join(logprobs.tokens[:i])) for i in range(5)]
    for token, value, top in zip(
        logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True
    ):
        assert len(top) <= 3
        assert value <= top[token] < 0


def test_text_ids_and_lists_of_them_are_the_same_prompt(client, loaded):
    ids = loaded.tokenizer.encode(PROMPT).ids
    expected = texts(client, n=2, **SEEDED)
    assert texts(client, prompt=ids, n=2, **SEEDED) == expected
    assert texts(client, prompt=["Other", PROMPT], n=2, **SEEDED)[2:] == expected
    assert texts(client, prompt=[[9, 9, *ids]], truncate_prompt_tokens=len(ids), n=2, **SEEDED) == expected


def test_a_seed_repeats_among_other_requests_and_no_seed_does_not(client):
    alone = [texts(client, **SEEDED | {"seed": seed}) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: texts(client, **SEEDED | {"seed": seed}), range(4))) == alone
    assert texts(client, ignore_eos=True) != texts(client, ignore_eos=True)


def test_a_stream_carries_the_same_choices_and_then_usage(client):
    whole = complete(client, n=2, **SEEDED)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = stream(client, n=2, stream_options=options, **SEEDED)

    for expected in whole["choices"]:
        parts = [chunk["choices"][0] for chunk in chunks if chunk["choices"][0]["index"] == expected["index"]]
        assert "".join(part["text"] for part in parts) == expected["text"]
        assert [part["finish_reason"] for part in parts] == [None] * 23 + ["length"]
    assert chunks[-1]["usage"]["completion_tokens"] == 24
    assert (last["choices"], last["usage"]) == ([], whole["usage"])


def test_a_stop_across_tokens_is_cut_from_replies_and_streams(client):
    [full] = complete(client, logprobs=0, **SEEDED)["choices"]
    border = full["logprobs"]["text_offset"][12]
    stop = full["text"][border - 2 : border + 2]

    reply = complete(client, stop=stop, **SEEDED)
    [choice] = reply["choices"]

    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", stop)
    assert choice["text"] == full["text"].partition(stop)[0]
    assert 12 < reply["usage"]["completion_tokens"] < 24
    assert "".join(c["choices"][0]["text"] for c in stream(client, stop=[stop], **SEEDED)) == choice["text"]
    assert texts(client, stop=stop, min_tokens=20, **SEEDED) == [full["text"]]


def test_an_end_token_stops_a_sample_unless_ignored_or_too_early(folder):
    with serving(replace(load(folder), end_tokens=frozenset(range(VOCABULARY - 1)))) as client:
        reply = complete(client, seed=0)
        assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("", "stop")
        assert reply["usage"]["completion_tokens"] == 1
        assert complete(client, seed=0, min_tokens=5)["usage"]["completion_tokens"] == 6
        assert complete(client, ignore_eos=True)["usage"]["completion_tokens"] == 16


def test_special_tokens_are_shown_only_on_request(client):
    many = {"n": 64, "temperature": 2, **SEEDED}
    assert "<|im_start|>" in "".join(texts(client, skip_special_tokens=False, **many))
    assert "<|im_start|>" not in "".join(texts(client, **many))


def test_penalties_change_a_greedy_reply(client):
    greedy = SEEDED | {"temperature": 0, "max_tokens": 48}
    assert texts(client, presence_penalty=-2, **greedy) != texts(client, **greedy)
    assert texts(client, repetition_penalty=0.01, **greedy) != texts(client, **greedy)


@pytest.mark.parametrize("max_tokens", [None, 100])
def test_output_ends_where_the_context_does(folder, max_tokens):
    with serving(load(folder, max_model_len=12)) as client:
        reply = complete(client, prompt=[5] * 8, max_tokens=max_tokens, ignore_eos=True)
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (12, "length")


def test_nulls_neutral_values_and_unknown_keys_change_nothing(client):
    extras = {"top_p": None, "stop": None, "echo": False, "repetition_penalty": 1, "user": "someone"}
    assert texts(client, **SEEDED, **extras) == texts(client, **SEEDED)


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({"model": "other"}, 404, "model"),
        ({"prompt": ""}, 400, "prompt"),
        ({"prompt": []}, 400, "prompt"),
        ({"prompt": None}, 400, "prompt"),
        ({"prompt": [1, "a"]}, 400, "prompt"),
        ({"prompt": [VOCABULARY]}, 400, "prompt"),
        ({"prompt": [-1]}, 400, "prompt"),
        ({"prompt": [5] * 4096}, 400, "input_tokens"),
        ({"prompt": "word " * 1_000_000}, 400, "input_tokens"),
        ({"prompt": ["a"] * 5, "n": 256}, 400, "prompt"),
        ({"n": 0}, 400, "n"),
        ({"n": 2, "temperature": 0}, 400, "n"),
        ({"top_p": 0}, 400, "top_p"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"min_tokens": 17}, 400, "min_tokens"),
        ({"stop": [""]}, 400, "stop"),
        ({"logprobs": 21}, 400, "logprobs"),
        ({"return_tokens_as_token_ids": True}, 400, "return_tokens_as_token_ids"),
        ({"suffix": "a"}, 400, "suffix"),
        ({"stream_options": {"include_usage": True}}, 400, "stream_options"),
    ],
)
def test_a_bad_request_gets_vllms_error_object(client, body, status, param):
    response = post(client, **body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, status, param)
    assert error["type"] == {400: "BadRequestError", 404: "NotFoundError"}[status]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b'{"prompt": "\\ud800"}', b'{"prompt": "a", "min_p": NaN}']
)
def test_a_body_that_is_no_request_is_refused(client, body):
    assert client.post("/v1/completions", content=body).json()["error"]["code"] == 400


def test_a_language_model_does_not_classify(client):
    assert client.post("/classify", json={"input": "a"}).json()["error"]["code"] == 404


def test_damaged_weights_fail_the_request_and_not_the_server(tmp_path):
    folder = tiny_model(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].fill(float("nan")))
    with serving(load(str(folder))) as client:
        assert post(client).status_code == 500
        assert "not finite" in stream(client)[0]["error"]["message"]
        assert client.get("/health").status_code == 200


@pytest.mark.parametrize("streamed", [True, False])
def test_a_long_request_blocks_nobody_and_ends_when_its_client_leaves(folder, streamed):
    loaded, steps = load(folder), []
    loaded.model.register_forward_hook(lambda *_: steps.append(1))
    body = json.dumps({"prompt": "a", "max_tokens": 4000, "ignore_eos": True, "stream": streamed})
    with serving(loaded) as client:
        connection = HTTPConnection(client.base_url.host, client.base_url.port)
        connection.request("POST", "/v1/completions", body)
        while not steps:
            assert client.get("/health").status_code == 200
        assert complete(client, **SEEDED)["usage"]["completion_tokens"] == 24
        assert counters(client) == {"running": 1, "stop": 0, "length": 1, "abort": 0}
        connection.close()

        seen = 0
        while seen != len(steps):
            seen = len(steps)
            time.sleep(0.2)
        assert counters(client) == {"running": 0, "stop": 0, "length": 1, "abort": 1}
    assert seen < 4000


def test_the_lifecycle_reads_the_metrics(client):
    endpoint = Endpoint(str(client.base_url), "tiny")
    (before,) = read_counters(endpoint, replicas=1)
    complete(client, n=2, **SEEDED)
    assert before.started
    assert read_counters(endpoint, replicas=1) == {Counters(before.started, before.finished + 2, running=0)}


def test_metrics_count_each_choice_and_nothing_else(client):
    before = counters(client)
    complete(client, n=3, **SEEDED)
    stream(client, **SEEDED)
    post(client, prompt="")
    client.get("/v1/models")
    assert counters(client) == before | {"length": before["length"] + 4}
    started = re.search(r"^process_start_time_seconds (.+)$", client.get("/metrics").text, re.MULTILINE)
    assert float(started[1]) < time.time()
