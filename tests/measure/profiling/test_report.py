import random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from modelyard.measure.profiling.curve import throughput_at
from modelyard.measure.profiling.levels import margin, pool, summarize
from modelyard.measure.profiling.load import Counted, Reply
from modelyard.measure.profiling.report import build_profile
from modelyard.measure.profiling.results import Level, Profile, cost_per_1000_requests
from modelyard.measure.profiling.settings import Sweep, Workload
from tests.support.simulated_server import A100, L40S

latencies = st.lists(st.integers(10, 9000).map(lambda ms: ms / 1000), min_size=1, max_size=60)


def levels_of(table):
    return [Level(batch_size=size, latency_mean=mean) for size, mean in table.items()]


def level_of(seconds, batch_size=1, lag=0.0, client_cpu=0.0):
    counted = Counted(batch_size, [Reply(latency) for latency in seconds], sum(seconds), lag)
    return summarize(counted, best_of=1, seconds=1, client_cpu=client_cpu)


@pytest.mark.parametrize(("table", "published"), [(A100, 1.36), (L40S, 3.18)])
def test_reproduces_the_published_throughput(table, published):
    profile = build_profile(levels_of(table)[::-1], Sweep(latency_target=2.5))
    assert profile.throughput_3p7s == published
    assert profile.throughput_at_target == round(np.interp(2.5, list(table.values()), list(table)) / 2.5, 2)
    assert profile.throughput_3p7s_interval is None


@pytest.mark.parametrize(("target", "side"), [(1.0, "above"), (6.0, "below")])
def test_a_target_outside_the_measured_range_has_no_throughput(target, side):
    profile = build_profile(levels_of(L40S), Sweep(latency_target=target))
    assert profile.throughput_at_target is None
    assert side in profile.warnings[0]


def test_the_ends_of_the_range_are_inside_it():
    assert [throughput_at(levels_of({1: 2.0, 8: 4.0}), target) for target in (2, 4)] == [0.5, 2]


@pytest.mark.parametrize(("seconds", "ran_out"), [(5, False), (15, True), (20, True)])
def test_a_search_that_ran_out_of_time_below_the_target_says_so(seconds, ran_out):
    level = Level(batch_size=1, latency_mean=1.0, samples=10, seconds=seconds)
    warnings = build_profile([level], Sweep(max_seconds=20)).warnings
    assert any("Raise its max_seconds" in warning for warning in warnings) == ran_out


def test_a_search_that_is_over_anyway_does_not_name_max_seconds():
    level = Level(batch_size=1, latency_mean=1.0, samples=10, seconds=20)
    warnings = build_profile([level], Sweep(max_seconds=20, max_batch_size=1)).warnings
    assert not any("max_seconds" in warning for warning in warnings)


def test_a_level_that_mostly_failed_does_not_enter_the_throughput():
    failing = Level(batch_size=50, latency_mean=4.0, samples=10, errors=90, first_error="HTTP 429")
    profile = build_profile([*levels_of({1: 1.0}), failing], Sweep())
    assert profile.throughput_3p7s is None
    assert "90 of 100 requests failed at concurrency 50, so it is left out" in profile.warnings[1]


def test_two_failures_do_not_mark_a_short_level_overloaded():
    assert not Level(batch_size=1, latency_mean=1.0, samples=4, errors=2).overloaded


@given(latencies, latencies)
def test_two_visits_pool_as_if_they_were_one(first, second):
    (pooled,), whole = pool([level_of(first), level_of(second)]), level_of(first + second)
    for name in ("samples", "throughput", "latency_mean", "latency_p50", "latency_p90", "latency_p99"):
        assert getattr(pooled, name) == pytest.approx(getattr(whole, name))


def test_long_visits_stay_small_and_still_pool_closely():
    chance = random.Random(0)
    first, second = ([chance.lognormvariate(0, 0.3) for _ in range(count)] for count in (5000, 700))
    assert len(level_of(first).model_dump_json()) < 3000
    (pooled,) = pool([level_of(first), level_of(second)])
    assert [pooled.latency_p50, pooled.latency_p99] == pytest.approx(
        np.percentile(first + second, [50, 99]), rel=0.01
    )


def test_what_too_few_samples_cannot_tell_is_none():
    assert level_of([1.0]).latency_margin is None
    assert level_of([3.41, 3.42, 3.42, 3.43], batch_size=4).latency_margin is None
    assert level_of([1.0] * 99).latency_p99 is None
    assert level_of([1.0] * 100).latency_p99 == 1


@pytest.mark.parametrize("shared_noise", [0, 0.1])
def test_the_interval_holds_the_mean_also_when_a_wave_is_slow_together(shared_noise):
    chance, hits = random.Random(1), []
    for _ in range(300):
        waves = [chance.gauss(1, shared_noise) for _ in range(8)]
        values = [chance.gauss(wave, 0.05) for wave in waves for _ in range(10)]
        hits.append(abs(fmean(values) - 1) <= margin(values, wave=10))
    assert 0.91 <= fmean(hits) <= 0.98


@pytest.mark.parametrize(
    ("strain", "warned"), [({"client_cpu": 0.9}, True), ({"lag": 0.2}, True), ({"lag": 0.01}, False)]
)
def test_an_overloaded_client_is_a_warning(strain, warned):
    profile = build_profile([level_of([1.0, 1.1], **strain)], Sweep())
    assert any("client was the limit" in warning for warning in profile.warnings) == warned


def test_a_single_wave_borrows_its_neighbours_noise_and_two_give_no_interval():
    wave = level_of([4.0, 4.0, 4.0], batch_size=3)
    low, high = build_profile([level_of([1.8, 2.2] * 8), wave], Sweep()).throughput_3p7s_interval
    assert high - low > 0.2
    assert build_profile([level_of([2.0, 2.0], batch_size=2), wave], Sweep()).throughput_3p7s_interval is None


def test_results_survive_json():
    levels = [level_of([1.0, 1.2]), level_of([4.0, 4.1, 4.3], batch_size=3)]
    profile = build_profile(levels, Sweep(), Workload(sampling={"top_k": 40}))
    assert profile.throughput_3p7s_interval[0] < profile.throughput_3p7s < profile.throughput_3p7s_interval[1]
    assert Profile.model_validate_json(profile.model_dump_json()) == profile
    assert Level.model_validate_json(levels[1].model_dump_json()) == levels[1]


def test_cost_needs_a_price_and_a_throughput():
    assert cost_per_1000_requests(3.6, 2) == pytest.approx(0.5)
    assert cost_per_1000_requests(None, 2) is None
    assert cost_per_1000_requests(3.6, None) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"latency_target": float("nan")},
        {"batches": []},
        {"batches": [0]},
        {"batches": [600]},
        {"latency_target": 200},
        {"sample": 5},
    ],
)
def test_a_contradictory_sweep_is_refused(fields):
    with pytest.raises(ValidationError):
        Sweep(**fields)
