import pytest

from modelyard.cli.markdown import summarize
from modelyard.submissions.gates import Gates, why_not_passed
from tests.support.records import changed, profile_at


def with_profile(record, profile, **changes):
    return changed(record, profiles=[changed(record.profiles[0], **dict(profile) | changes)])


def passes(record, **limits):
    (verdict,) = Gates(**limits).judge(record)
    return verdict.passed


def test_a_figure_at_its_minimum_passes_and_one_below_it_fails(record):
    assert [passes(record, min_throughput=limit) for limit in (2, 2.01)] == [True, False]
    assert [passes(record, min_family_friendly=limit) for limit in (0.98, 0.981)] == [True, False]


def test_an_unknown_figure_passes_no_gate(record, broken):
    assert [each.passed for each in Gates(0, 0, 1, record).judge(broken)] == [False] * 3
    assert not passes(with_profile(record, profile_at(0.1)), min_throughput=0)


def test_a_sweep_that_ends_below_the_target_counts_for_what_it_reached(record):
    fast = with_profile(record, profile_at(100, batches=(1, 2)))
    assert [passes(fast, min_throughput=limit) for limit in (1.9, 2)] == [True, False]


@pytest.mark.parametrize(("speed", "passed"), [(2.5, True), (1.8, True), (1.79, False), (0.1, False)])
def test_a_regression_is_a_loss_beyond_the_limit(record, speed, passed):
    assert passes(with_profile(record, profile_at(speed)), max_regression=0.1, baseline=record) == passed


def test_the_verdict_says_when_the_baselines_requests_are_of_another_size(record):
    gates = Gates(max_regression=0.1, baseline=record)
    assert "differ" not in gates.judge(record)[0].summary
    assert "Their requests differ: best of 99 with" in gates.judge(changed(record, best_of=99))[0].summary


def test_a_baseline_on_another_pool_is_no_comparison(record):
    assert not passes(record, max_regression=1, baseline=with_profile(record, profile_at(1), target="l40s"))


def test_the_summary_gives_the_outcome_each_gate_and_the_figures(record):
    verdicts = Gates(min_throughput=3, min_family_friendly=0.9).judge(record)
    text = summarize(record, failure=None, verdicts=verdicts, page="https://airflow.test/page")
    assert text.startswith(f"### ❌ `{record.submission_id}` failed a gate\n")
    assert "| ❌ | `--min-throughput` | 2.00 requests a second at 3.7 s; the minimum is 3. |" in text
    assert "| ✅ | `--min-family-friendly` |" in text
    assert f"\nFamily friendly: {record.newest_score.describe()}\n" in text
    assert "0.980 (95% interval 0.9" in text
    assert "| cpu | w8a8, 13.6 GB | 0.0040 | 1 x CPU | **2.00** at 3.7 s |" in text


def test_a_cause_stays_text_in_the_summary(broken):
    text = summarize(broken, failure=why_not_passed(broken, green=False), verdicts=[], page="")
    assert "\n> `wait_ready: '@everyone' ![](x)`\n" in text
