"""All that Modelyard does with a model's service. The last test stops the server."""

import asyncio
import math
import subprocess

import httpx
import pytest
import torch
from transformers import AutoModelForCausalLM

from modelyard.chat.conversation import Conversation, Message
from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.measure.benchmarks.harness import run_harness
from modelyard.measure.benchmarks.job import Job
from modelyard.measure.evaluation.settings import EvaluationSettings
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import run_sweep
from modelyard.measure.replies.perplexity import TEXT, perplexity
from modelyard.measure.stress.check import stress_check
from modelyard.measure.stress.settings import StressRules
from modelyard.services.counters import read_counters
from modelyard.submissions.schema import GenerationParams
from tests.real_vllm.conftest import CONTEXT
from tests.support.harness_tasks import TASKS, write_tasks
from tests.support.servers import wait_for

QUESTION = Conversation(chat_history=[Message(sender="User", message="What is the capital of France?")])


def chat_with(served, reward=None, **changes):
    params = GenerationParams(**{"max_input_tokens": 96, "max_output_tokens": 4, "best_of": 3} | changes)
    return Chat(served.endpoint, served.tokenizer, params, "tokenizer", reward)


def counters(served):
    (only,) = read_counters(served.endpoint, replicas=1)
    return only


@pytest.fixture(scope="session")
def source_perplexity(source):
    tokenizer = load_tokenizer(source)
    tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(TEXT, add_special_tokens=False)]])
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        return math.exp(model(tokens, labels=tokens).loss)


def test_the_stress_check_passes(served):
    rules = StressRules(requests_per_round=2, max_rounds=1, timeout_seconds=120, max_mean_seconds=60)
    (only,) = stress_check(chat_with(served), rules)
    assert (only.passed, only.requests, only.failures) == (True, 2, 0)


def test_the_reply_checks_perplexity_is_near_that_of_the_source_in_transformers(served, source_perplexity):
    measured = asyncio.run(perplexity(served.endpoint, served.tokenizer, CONTEXT))
    print(f"{served.scheme}: perplexity {measured:.2f}, and {source_perplexity:.2f} for the source")
    assert abs(math.log(measured / source_perplexity)) < (served.scheme.spec.max_kl or 0.02)


def test_a_streamed_reply_is_right_and_ends_at_a_stopping_word(served):
    chat, pieces = chat_with(served, temperature=0, max_output_tokens=12, stopping_words=["."]), []

    async def collect(text):
        pieces.append(text)

    async def stream():
        return await (await chat.sampler(QUESTION)).stream(collect)

    sample, _ = asyncio.run(stream())
    assert ("".join(pieces), sample.finish_reason) == ("The capital of France is Paris", "stop")
    assert len(pieces) > 1


def test_candidates_are_ranked_by_their_log_probability_and_counted(served):
    before = counters(served).finished
    reply = asyncio.run(chat_with(served, temperature=2).reply(QUESTION, seed=1))
    scores = [candidate.score for candidate in reply.candidates]
    assert len({candidate.text for candidate in reply.candidates}) == 3
    assert 0 > scores[0] > scores[-1]
    assert wait_for(lambda: counters(served).finished > before, "the request to be counted")


def test_a_reward_model_chooses_among_the_candidates(served, ranker, ranker_folder, reward_of):
    reward = ClassifierReward(ranker, load_tokenizer(ranker_folder))
    reply = asyncio.run(chat_with(served, reward, temperature=2).reply(QUESTION, seed=1))
    expected = {each.text: reward_of(QUESTION, each.text) for each in reply.candidates}
    assert {each.text: each.score for each in reply.candidates} == pytest.approx(expected, abs=0.02)
    assert reply.model_output == max(filter(None, expected), key=expected.get)


def test_the_profiler_gets_requests_of_the_shape_that_it_asks_for(served):
    workload = Workload(input_tokens=32, output_tokens=3, best_of=2, sampling=GenerationParams().sampling)
    profile = run_sweep(served.endpoint, served.tokenizer, workload, Sweep(batches=(1, 2), samples=2))
    shapes = [(row.batch_size, row.errors, row.input_tokens, row.output_tokens) for row in profile.latencies]
    assert shapes == [(1, 0, 32, 3), (2, 0, 32, 3)]
    assert all(0 < row.time_to_first_token < row.latency_mean for row in profile.latencies)


def test_public_benchmarks_get_a_score_for_each_kind_of_request(served, tmp_path):
    tasks = write_tasks(tmp_path / "tasks", tmp_path / "cache")
    job = Job(
        url=served.endpoint.url,
        model=served.endpoint.model,
        tokenizer=str(served.artifact),
        context_length=CONTEXT,
        settings=EvaluationSettings(tasks=list(TASKS), task_folder=str(tasks), limit=2),
    )
    assert {score.task for score in run_harness(job).scores} == set(TASKS)


def test_a_pod_that_is_stopped_finishes_the_request_that_it_has(served):
    subprocess.run(served.pod.pre_stop, check=True, timeout=60)
    body = {"model": served.endpoint.model, "prompt": "Once", "max_tokens": 24, "ignore_eos": True}
    url = f"{served.endpoint.url}/v1/completions"
    with httpx.stream("POST", url, json=body | {"stream": True}, timeout=120, trust_env=False) as response:
        lines = filter(None, response.iter_lines())
        next(lines)
        served.pod.server.terminate()
        *_, last, done = lines
    assert '"finish_reason":"length"' in last
    assert done == "data: [DONE]"
    assert served.pod.server.wait(60) == 0
