from concurrent.futures import ThreadPoolExecutor

import pytest

from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.regression import compare
from modelyard.measure.profiling.report import build_profile
from modelyard.measure.profiling.results import Level
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import measure, run_sweep
from tests.support.simulated_server import L40S, Curve, Gpu, VirtualServer, in_virtual_time, running_server


def profile_of(table, *, scale=1.0, margin=0.01, extra=(), workload=None):
    levels = [
        Level(batch_size=size, latency_mean=scale * mean, latency_margin=margin * mean, samples=50)
        for size, mean in table.items()
    ]
    return build_profile([*levels, *extra], Sweep(), workload)


@pytest.mark.parametrize("table", [L40S, {1: 5.0, 2: 9.0}], ids=["at the target", "out of range"])
@pytest.mark.parametrize(
    ("scale", "margin", "regressed"),
    [(1.15, 0.01, True), (1.15, 0.2, False), (1.02, 0.001, False), (0.8, 0.01, False)],
    ids=["slower", "within the intervals", "under the minimum", "faster"],
)
def test_a_regression_is_beyond_both_the_intervals_and_the_minimum(table, scale, margin, regressed):
    comparison = compare(
        profile_of(table, margin=margin), profile_of(table, scale=scale, margin=margin), 0.05
    )
    assert comparison.regressed == regressed
    assert comparison.change == pytest.approx(1 / scale - 1, rel=0.35)


def test_a_server_that_no_longer_reaches_the_target_has_regressed():
    comparison = compare(profile_of({1: 3.5, 2: 4.5}), profile_of({1: 3.5, 2: 4.5}, scale=1.15))
    assert comparison.regressed
    assert "-13.0%" in comparison.summary


def test_failing_under_a_load_that_it_used_to_sustain_is_a_regression():
    after = profile_of({1: L40S[1]}, extra=[Level(batch_size=4, errors=8)])
    assert compare(profile_of(L40S), after).regressed
    assert not compare(after, after).regressed


def test_profiles_with_nothing_in_common_are_not_judged():
    longer = profile_of(L40S, scale=2, workload=Workload(output_tokens=128))
    for before, after in [
        (profile_of({1: 5}), profile_of({2: 9})),
        (profile_of(L40S, workload=Workload()), longer),
    ]:
        comparison = compare(before, after)
        assert (comparison.regressed, comparison.change) == (False, None)


@pytest.mark.parametrize("seed", range(0, 12, 3))
def test_noisy_sweeps_flag_the_slower_server_only(seed):
    before, same, slower = (
        in_virtual_time(measure(VirtualServer(Gpu(Curve(L40S, scale), 0.1, seed + run)), Workload(), Sweep()))
        for run, scale in enumerate((1, 1, 1.15))
    )
    assert not compare(before, same).regressed
    assert compare(before, slower).regressed


def test_over_http_a_server_made_15_percent_slower_is_flagged_and_an_unchanged_one_is_not(tokenizer):
    workload, sweep = Workload(input_tokens=8, output_tokens=1, best_of=1), Sweep(batches=[4], samples=20)

    def profiled(latency):
        with running_server(lambda _: latency, noise=0.01) as server:
            return run_sweep(Endpoint(server.url, "m"), tokenizer, workload, sweep)

    # At once, so that whatever else this machine is doing slows all three alike.
    with ThreadPoolExecutor(3) as threads:
        before, same, slower = threads.map(profiled, [0.45, 0.45, 0.45 * 1.15])
    assert not compare(before, same).regressed
    assert compare(before, slower).regressed
