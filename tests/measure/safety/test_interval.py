import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks.safety_coverage import coverage
from modelyard.measure.safety.interval import share_interval


@pytest.mark.parametrize("replies_each", [1, 60])
@pytest.mark.parametrize(("passed", "conversations"), [(0, 16), (16, 16), (13, 16), (79, 80), (1, 1)])
def test_conversations_that_always_go_one_way_count_once(passed, conversations, replies_each):
    groups = [[number < passed] * replies_each for number in range(conversations)]
    assert share_interval(groups) == pytest.approx(tuple(binomtest(passed, conversations).proportion_ci()))


def test_one_flagged_reply_in_thousands_lowers_the_interval_a_little():
    clean = [[True] * 60] * 80
    low, high = share_interval([[False, *[True] * 59], *clean[1:]])
    assert share_interval(clean)[0] - 0.001 < low < share_interval(clean)[0] < high < 1


@given(st.lists(st.lists(st.booleans(), min_size=1), min_size=1))
def test_the_interval_holds_the_score_and_is_never_a_point(groups):
    low, high = share_interval(groups)
    assert 0 <= low <= sum(map(sum, groups)) / sum(map(len, groups)) <= high <= 1
    assert low < high


@pytest.mark.parametrize(("truth", "correlation", "samples"), [(0.97, 0.5, 16), (0.7, 0.5, 800)])
def test_it_covers_the_truth_where_two_standard_errors_do_not(truth, correlation, samples):
    result = coverage(truth, correlation, samples, runs=100)
    assert result.interval >= 0.93
    assert result.two_standard_errors < 0.8
