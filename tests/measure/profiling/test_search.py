"""The real closed loop and search, in virtual time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import measure
from tests.support.simulated_server import A100, L40S, Curve, Gpu, VirtualServer, in_virtual_time


def swept(curve, *, noise=0.0, seed=0, capacity=float("inf"), done=(), **sweep):
    server, levels = VirtualServer(Gpu(curve, noise, seed), capacity), []
    profile = in_virtual_time(measure(server, Workload(), Sweep(**sweep), done=done, on_level=levels.append))
    return profile, levels, server


def test_a_fixed_sweep_measures_the_full_server_and_not_its_filling_or_emptying():
    profile, _, server = swept(Curve(L40S), batches=[1, 20, 5, 10, 15], samples=7)
    assert {row.batch_size: row.latency_mean for row in profile.latencies} == pytest.approx(L40S)
    assert [row.throughput for row in profile.latencies] == pytest.approx([b / t for b, t in L40S.items()])
    assert {row.samples for row in profile.latencies} == {7}
    assert server.gpu.most_in_flight == 20
    assert server.gpu.in_flight == 0
    assert (profile.throughput_3p7s, profile.warnings) == (3.18, [])


def test_slow_requests_count_as_often_as_quick_ones():
    runs = [swept(lambda _: 1.0, noise=0.35, seed=seed, batches=[40], samples=40) for seed in range(25)]
    assert sum(profile.latencies[0].latency_mean for profile, _, _ in runs) / 25 == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("table", [A100, L40S], ids=["A100", "L40S"])
@pytest.mark.parametrize("scale", [0.5, 1, 1.4])
def test_the_adaptive_sweep_finds_the_throughput_in_a_third_of_the_time(table, scale):
    curve = Curve(table, scale)
    profile, _, server = swept(curve, noise=0.1)
    assert profile.throughput_3p7s == pytest.approx(curve.throughput_at(3.7), rel=0.04)
    assert server.seconds < sum(200 * curve(size) / size for size in table) / 3


def test_a_knee_in_the_curve_does_not_bend_the_answer():
    curve = Curve({1: 1.0, 100: 1.5, 140: 9.0})
    profile, _, _ = swept(curve, noise=0.02)
    assert profile.throughput_3p7s == pytest.approx(curve.throughput_at(3.7), rel=0.01)


def test_a_steady_server_needs_only_a_short_sweep():
    _, _, server = swept(Curve(L40S), noise=0.005)
    assert server.seconds < 80


def test_a_laptop_that_misses_the_target_gets_a_short_sweep():
    profile, _, server = swept(lambda size: 6.0 * size, noise=0.05)
    assert [row.batch_size for row in profile.latencies] == [1, 2]
    assert profile.throughput_3p7s is None
    assert server.seconds < 110


def test_a_laptop_gets_a_throughput_from_few_samples():
    profile, _, server = swept(lambda size: 1.5 * size, noise=0.05, samples=4, max_seconds=50)
    assert profile.throughput_3p7s == pytest.approx(1 / 1.5, rel=0.1)
    assert max(row.samples for row in profile.latencies) == 4
    assert server.seconds < 50


def test_a_server_that_never_slows_is_loaded_up_to_the_limit_only():
    profile, _, server = swept(lambda _: 0.1, max_batch_size=50)
    assert server.gpu.most_in_flight == 50
    assert "ends at concurrency 50, whose mean latency (0.1 s) is below" in profile.warnings[0]


def test_the_search_backs_off_from_a_concurrency_that_is_refused():
    profile, _, _ = swept(Curve(L40S, 0.5), capacity=9)
    assert profile.throughput_3p7s is None
    assert any("HTTP 429" in warning for warning in profile.warnings)
    assert 8 <= max(row.batch_size for row in profile.latencies if not row.overloaded) <= 9


def test_a_fixed_sweep_says_what_it_had_no_time_for():
    profile, _, server = swept(Curve(L40S), batches=[1, 5, 10], max_seconds=240)
    assert "ran out before it finished concurrency 5, 10" in profile.warnings[-1]
    assert server.seconds < 240 + 3 * L40S[5]


@pytest.mark.parametrize("sweep", [{}, {"batches": [1, 5, 15], "samples": 15}], ids=["adaptive", "fixed"])
def test_a_resumed_sweep_measures_only_what_is_missing(sweep):
    whole, levels, _ = swept(Curve(L40S), **sweep)
    resumed, rest, _ = swept(Curve(L40S), done=levels[:2], **sweep)
    assert [level.batch_size for level in rest] == [level.batch_size for level in levels[2:]]
    assert resumed.throughput_3p7s == whole.throughput_3p7s
    again, nothing, idle = swept(Curve(L40S), done=levels, **sweep)
    assert (again, nothing, idle.seconds) == (whole, [], 0)


@settings(max_examples=40)
@given(
    single=st.floats(0.3, 10),
    slope=st.floats(0, 1.2),
    noise=st.floats(0, 0.5),
    samples=st.none() | st.integers(1, 20),
    capacity=st.integers(1, 40),
)
def test_every_sweep_ends_within_its_bounds(single, slope, noise, samples, capacity):
    def curve(size):
        return single * (1 + slope * (size - 1))

    limits = {"samples": samples, "max_seconds": 50, "max_batch_size": 24}
    profile, _, server = swept(curve, noise=noise, capacity=capacity, **limits)
    assert profile.latencies[0].samples > 0
    assert server.gpu.most_in_flight <= 24
    assert server.seconds < 50 + 4 * curve(server.gpu.most_in_flight)
