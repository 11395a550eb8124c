"""Sweeps over loopback HTTP, against servers that differ as real ones do."""

import pytest

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.measure.profiling.prompts import Prompts
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import run_sweep
from tests.support.models import write_tokenizer
from tests.support.servers import free_port
from tests.support.simulated_server import running_server

WORKLOAD = Workload(input_tokens=40, output_tokens=4, best_of=2, sampling={"top_k": 40, "stop": ["\n"]})


@pytest.fixture
def sweep(tokenizer):
    def run(*, latency=0.002, batches=(1,), samples=4, on_level=lambda level: None, timeout=60, **behaviour):
        plan = Sweep(batches=batches, samples=samples, latency_target=0.1, request_timeout=timeout)
        with running_server(lambda _: latency, tokenizer=tokenizer, **behaviour) as server:
            return run_sweep(Endpoint(server.url, "m"), tokenizer, WORKLOAD, plan, on_level=on_level), server

    return run


def warns(profile, text):
    return any(text in warning for warning in profile.warnings)


def test_requests_have_the_asked_shape_and_share_no_prefix(sweep, tokenizer):
    prompts = []
    for _ in range(2):
        profile, server = sweep(batches=(1, 4), samples=12)
        prompts += [tuple(tokenizer.encode(body.pop("prompt"))) for body in server.bodies]
    assert {len(prompt) for prompt in prompts} == {40}
    assert len({prompt[:16] for prompt in prompts}) == len(prompts)
    assert server.bodies[-1] == {
        "model": "m",
        "n": 2,
        "max_tokens": 4,
        "top_k": 40,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert {(row.input_tokens, row.output_tokens) for row in profile.latencies} == {(40, 4)}
    assert not warns(profile, "token")


def test_a_vocabulary_without_words_gets_token_ids(tmp_path):
    write_tokenizer(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    prompt = Prompts(tokenizer, 500).next()
    assert len(prompt) == 500
    assert set(prompt) <= set(range(tokenizer.vocab_size)) - set(tokenizer.all_special_ids)


def test_a_prompt_with_room_for_the_bos_token_only_is_refused(tokenizer):
    with pytest.raises(BadInput, match="at least 2"):
        Prompts(tokenizer, 1)


def test_a_stream_gives_the_times_of_its_tokens(sweep):
    (row,) = sweep(latency=0.4, samples=1)[0].latencies
    assert 0.1 <= row.time_to_first_token < row.latency_mean
    assert row.time_to_first_token + 3 * row.time_between_tokens == pytest.approx(row.latency_mean, rel=0.3)
    assert row.tokens_per_second == pytest.approx(row.throughput * 8)


def test_more_than_a_hundred_requests_reach_the_server_at_once(sweep):
    _, server = sweep(latency=0.5, batches=(130,), streams=False)
    assert server.gpu.most_in_flight == 130


def test_a_server_that_does_not_stream_has_no_token_times(sweep):
    (row,) = sweep(streams=False)[0].latencies
    assert (row.samples, row.time_to_first_token, row.time_between_tokens) == (4, None, None)


def test_a_field_that_the_server_refuses_is_left_out(sweep):
    profile, server = sweep(refused_fields=("ignore_eos", "stream_options"))
    assert profile.latencies[0].samples == 4
    assert not {"ignore_eos", "stream_options"} & set(server.bodies[-1])


def test_prompts_make_up_for_a_server_that_adds_no_bos_token(sweep):
    assert sweep(extra_prompt_tokens=-1)[0].latencies[0].input_tokens == 40


@pytest.mark.parametrize(
    ("behaviour", "warning"),
    [
        ({"stops_after": 3}, "3 output tokens on average, not 4"),
        ({"extra_prompt_tokens": 9}, "49 input tokens a request, not 40"),
        ({"reports_usage": False}, "could not be verified"),
        ({"cached_tokens": 32}, "32 tokens a request from its prefix cache"),
    ],
)
def test_another_workload_than_the_asked_one_is_a_warning(sweep, behaviour, warning):
    assert warns(sweep(**behaviour)[0], warning)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (500, "HTTP 500"),
        ("cut", "ended before it was complete"),
        ("error", "engine died"),
        ("garbage", "not a completion"),
        ("hang", "no answer within 1 s"),
    ],
)
def test_failed_requests_are_counted_apart(sweep, fault, cause):
    profile, _ = sweep(samples=5, timeout=1, fault=lambda number: fault if number == 3 else None)
    assert (profile.latencies[0].samples, profile.latencies[0].errors) == (4, 1)
    assert warns(profile, cause)


@pytest.mark.parametrize(
    ("behaviour", "error", "message"),
    [
        ({"ignores_n": True}, NonRetryableError, "asked for 2 choices and got 1"),
        ({"api_key": "secret"}, BadInput, "HTTP 401.*API key"),
        ({"fault": lambda _: 404}, BadInput, "model's name"),
        ({"fault": lambda _: 500}, ModelyardError, "out of memory"),
    ],
)
def test_a_server_that_cannot_be_profiled_gets_no_load(sweep, behaviour, error, message):
    levels = []
    with pytest.raises(ModelyardError, match=message) as raised:
        sweep(on_level=levels.append, **behaviour)
    assert (raised.type, levels) == (error, [])


def test_an_unreachable_server_can_be_retried(tokenizer):
    with pytest.raises(ModelyardError, match="Check that the server is up") as raised:
        run_sweep(Endpoint(f"http://127.0.0.1:{free_port()}", "m"), tokenizer, WORKLOAD, Sweep())
    assert not isinstance(raised.value, NonRetryableError)


def test_an_outage_keeps_the_levels_before_it_and_is_not_saved_as_one(sweep):
    levels = []
    with pytest.raises(ModelyardError, match="HTTP 503"):
        sweep(batches=(1, 2), on_level=levels.append, fault=lambda number: 503 if number > 8 else None)
    assert [level.batch_size for level in levels] == [1]
