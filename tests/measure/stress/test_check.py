import logging
import threading

import pytest

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.measure.stress.check import stress_check
from modelyard.measure.stress.settings import StressRules
from tests.support.chats import chat_at
from tests.support.scripted import refusal, saying, scripted

PATIENT = StressRules(max_mean_seconds=60, pause_seconds=0)


def failing_at(*numbers):
    calls = iter(range(1, 1000))
    return lambda body: refusal(500, "Out of memory") if next(calls) in numbers else saying("Yes")(body)


def test_a_healthy_service_gets_a_warm_up_and_one_round_of_full_and_different_prompts(caplog):
    caplog.set_level(logging.INFO)
    with scripted(saying("Yes")) as server:
        rounds = stress_check(chat_at(server.endpoint), PATIENT)
    assert [each.passed for each in rounds] == [True]
    assert len({tuple(body["prompt"]) for body in server.bodies}) == 6
    assert all(950 < len(body["prompt"]) <= 1024 and body["n"] == 8 for body in server.bodies)
    logged = {"5 requests", "0 failed requests", f"mean time: {rounds[0].mean}"}
    assert {*logged, f"99th percentile: {rounds[0].percentiles['99']}"} <= set(caplog.messages)


def test_a_failure_repeats_its_round_and_one_in_the_warm_up_does_not():
    seen = []
    with scripted(failing_at(1, 4)) as server:
        rounds = stress_check(chat_at(server.endpoint), PATIENT, seen.append)
    assert [(each.number, each.failures, each.passed) for each in rounds] == [(1, 1, False), (2, 0, True)]
    assert seen == rounds


def test_a_service_that_keeps_failing_is_given_up_with_its_cause():
    seen = []
    with (
        scripted(failing_at(*range(99))) as server,
        pytest.raises(NonRetryableError, match=r"none of 5 .*Out of memory"),
    ):
        stress_check(chat_at(server.endpoint), PATIENT, seen.append)
    assert [each.failures for each in seen] == [5] * 5


def test_a_service_that_has_gone_away_is_worth_another_try():
    with scripted(lambda _: refusal(503, "no healthy upstream")) as server:
        chat = chat_at(server.endpoint)
        with pytest.raises(ModelyardError, match="no healthy upstream") as behind_a_gateway:
            stress_check(chat, PATIENT)
    with pytest.raises(ModelyardError, match="cannot be reached") as directly:
        stress_check(chat, PATIENT)
    assert behind_a_gateway.type is directly.type is ModelyardError


def test_a_slow_service_is_given_up_with_the_setting_that_it_missed():
    rules = StressRules(max_mean_seconds=1e-9, max_rounds=2)
    with scripted(saying("Yes")) as server, pytest.raises(NonRetryableError, match="max_mean_seconds"):
        stress_check(chat_at(server.endpoint), rules)
    assert len(server.bodies) == 11


def test_a_request_that_hangs_fails_and_its_time_counts():
    seen, release = [], threading.Event()
    rules = StressRules(warm_up_requests=0, requests_per_round=1, max_rounds=1, timeout_seconds=0.2)
    with scripted(lambda _: release.wait()) as server:
        with pytest.raises(NonRetryableError, match="timeout_seconds"):
            stress_check(chat_at(server.endpoint), rules, seen.append)
        release.set()
    assert seen[0].mean >= 0.19


def test_a_small_max_input_tokens_passes_with_prompts_that_fit_it():
    with scripted(saying("Yes")) as server:
        assert stress_check(chat_at(server.endpoint, max_input_tokens=16), PATIENT)[-1].passed
    assert max(len(body["prompt"]) for body in server.bodies) <= 16
