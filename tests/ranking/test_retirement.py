import numpy as np
import pytest

from benchmarks.ratings_retirement import one_run
from modelyard.ranking.ratings.fit import POINTS
from modelyard.ranking.ratings.scale import rate
from modelyard.ranking.retirement import is_clear, retirements
from modelyard.ranking.settings import RetirementRule
from tests.support.battles import expected_scores, tally_of

CLOSE = dict(zip("abcdefg", range(14, 0, -2), strict=True))
FIVE = expected_scores(dict.fromkeys("abcde", 0), 100)


def retired(scores, serving=None, protected=(), **rule):
    battles = tally_of(*scores)
    found = retirements(
        rate(battles), battles.models if serving is None else serving, protected, RetirementRule(**rule)
    )
    return {each.submission_id: each.reason for each in found}


def test_after_5000_battles_all_but_the_top_five_go_worst_first():
    found = retired(expected_scores(CLOSE, 834))
    assert list(found) == ["g", "f"]
    assert found["f"] == "Ranked 6 of 7 serving models after 5,004 battles, outside the top 5."


def test_a_close_race_runs_to_its_end():
    assert not retired(expected_scores(CLOSE, 833))


@pytest.mark.parametrize("score", [(3, 17), (0, 20), (0, 900)])
def test_a_clear_loser_goes_early_unless_that_is_turned_off(score):
    scores = FIVE + [("weak", other, *score) for other in "abcde"]
    assert "already clearly behind 5 of them" in retired(scores)["weak"]
    assert not retired(scores, early=False)


def test_a_bad_start_is_not_yet_clear():
    assert not retired(FIVE + [("new", other, 0, 1) for other in "abcde"])


def test_a_lucky_newcomer_does_not_push_a_veteran_out_but_a_proven_one_does():
    veterans = expected_scores({name: CLOSE[name] for name in "abcde"}, 2000)
    assert not retired([*veterans, ("new", "a", 7, 3)])
    assert list(retired([*veterans, ("new", "a", 700, 300)])) == ["e"]


def test_a_protected_model_stays_and_holds_its_place():
    assert list(retired(expected_scores(CLOSE, 900), protected={"a", "g"})) == ["f"]


def test_only_serving_models_hold_places_or_go():
    assert list(retired(expected_scores(CLOSE, 900), serving=[*"bcdefg", "unrated"])) == ["g"]
    assert not retired(expected_scores(CLOSE, 900), serving=[])


def test_equal_records_are_not_split_by_rounding():
    assert not retired(expected_scores(dict.fromkeys("abcdefg", 0) | {"a": 33}, 1000))


def test_models_that_never_met_do_not_retire_each_other():
    assert list(retired([("a", "b", 9000, 1000), ("x", "y", 5000, 5000)], keep_top=1)) == ["b"]


def test_looking_again_and_again_keeps_within_the_risk_where_a_plain_interval_does_not():
    battles = 20 * np.arange(1, 501)
    wins = np.random.default_rng(0).binomial(20, 0.5, (2000, 500)).cumsum(axis=1)
    lead = POINTS * np.log(wins / (battles - wins))
    variance = POINTS**2 * (1 / wins + 1 / (battles - wins))
    assert 0.005 < is_clear(lead, variance, 0.025).any(axis=1).mean() <= 0.025
    assert (lead > 1.96 * np.sqrt(variance)).any(axis=1).mean() > 0.15


def test_fifty_models_take_at_most_half_the_battles_of_the_flat_rule():
    ours, flat = np.mean([one_run(spread=30, look=200, seed=seed) for seed in range(12)], axis=0)
    assert flat[0] == 50 * 5000 / 2
    assert ours[0] <= flat[0] / 2
    assert ours[1] == 0, "The true best was retired."
