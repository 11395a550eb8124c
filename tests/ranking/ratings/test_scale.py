import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ratings_coverage import Scene, coverage, simulate
from modelyard.ranking.ratings import covariance
from modelyard.ranking.ratings.scale import Earlier, rate, rate_again
from modelyard.ranking.ratings.tally import tally
from tests.support.battles import expected_scores, tally_of

PAIRS = st.permutations("abcdef").map(lambda names: names[:2])
COUNTS = st.sampled_from([0, 0, 1, 2, 30, 10**6])
SCORES = st.lists(
    st.builds(lambda pair, *counts: (*pair, *counts), PAIRS, COUNTS, COUNTS, COUNTS), max_size=12
)


def by_id(ratings):
    return {row.submission_id: row for row in ratings.rows}


def points(ratings):
    return {row.submission_id: row.celo_rating for row in ratings.rows}


def remembered(ratings):
    return {
        row.submission_id: Earlier(row.celo_rating, row.num_battles, row.rating_group) for row in ratings.rows
    }


def test_ten_to_one_is_400_points_around_1000():
    assert points(rate(tally_of(("a", "b", 10, 1)))) == pytest.approx({"a": 1200, "b": 800})


def test_a_tie_is_half_a_win_in_the_fit_and_no_win_in_the_counts():
    a, b = rate(tally_of(("a", "b", 9, 0, 2))).rows
    assert a.celo_rating - b.celo_rating == pytest.approx(400)
    assert (a.num_battles, a.num_wins, a.num_ties, a.win_ratio, b.num_wins) == (11, 9, 2, 9 / 11, 0)


def test_the_win_ratio_is_chaiverses():
    assert rate(tally_of(("a", "b", 2880, 5594 - 2880))).rows[0].win_ratio == 0.5148373257061137


def test_it_agrees_with_arena_rank():
    """The figures are arena-rank 0.1.1's on these battles."""
    scores = [("a", "b", 60, 30, 10), ("b", "c", 200, 150, 50), ("c", "a", 40, 110), ("d", "c", 90, 80, 130)]
    rows = by_id(rate(tally_of(*scores)))
    theirs = {"a": (1110.26, 1145.52), "b": (990.37, 1014.09), "c": (943.89, 961.38), "d": (955.47, 982.75)}
    for model, (rating, high) in theirs.items():
        assert rows[model].celo_rating == pytest.approx(rating, abs=0.01)
        assert rows[model].celo_high == pytest.approx(high, abs=1)


@given(st.lists(st.tuples(st.permutations(range(4)), st.integers(0, 2)), min_size=1), st.randoms())
def test_neither_the_order_of_battles_nor_the_sides_matter(battles, random):
    rows = [(a, b, outcome) for (a, b, *_), outcome in battles] + [(0, 1, 0), (2, 3, 2)]
    other = [(b, a, (1, 0, 2)[won]) if random.random() < 0.5 else (a, b, won) for a, b, won in rows]
    random.shuffle(other)
    renumbered = [(3 - a, 3 - b, won) for a, b, won in other]
    assert (
        rate(tally("abcd", *np.transpose(rows))).rows == rate(tally("dcba", *np.transpose(renumbered))).rows
    )


@given(SCORES)
def test_any_record_gives_finite_ratings_inside_their_intervals(scores):
    for row in rate(tally_of(*scores)).rows:
        assert -1e5 < row.celo_low < row.celo_rating < row.celo_high < 1e5


def test_an_unbeaten_model_rises_with_its_wins_and_above_one_that_lost_once():
    leads = [points(rate(tally_of(("a", "b", *score))))["a"] for score in [(10, 1), (10, 0), (100, 0)]]
    assert leads == sorted(set(leads))


def test_an_unbeaten_model_leaves_the_others_as_they_were():
    found = points(rate(tally_of(("a", "b", 10, 1), ("star", "a", 5, 0))))
    assert found["a"] - found["b"] == pytest.approx(400)


def test_groups_that_never_met_are_numbered_by_size():
    rows = rate(tally_of(("a", "b", 2, 1), ("x", "y", 10, 20))).rows
    assert [(row.submission_id, row.rating_group) for row in rows] == [("y", 1), ("x", 1), ("a", 2), ("b", 2)]


def test_an_anchor_holds_its_rating_and_the_interval_is_of_the_distance_from_it():
    rows = by_id(rate(tally_of(("a", "b", 5000, 5000), ("x", "y", 1, 1)), {"b": 1200}))
    assert (rows["b"].celo_low, rows["b"].celo_high, rows["x"].celo_rating) == pytest.approx(
        (1200, 1200, 1000)
    )
    assert rows["a"].celo_high == pytest.approx(1200 + 1.96 * 400 / math.log(10) / 50, abs=0.01)


def test_the_scale_stays_put_through_thirty_ever_better_generations():
    scores, earlier = [], {}
    for generation in range(30):
        scores += expected_scores({f"{generation:02}": 0, f"{generation + 1:02}": 50}, 100_000)
        earlier = remembered(rate_again(tally_of(*scores), earlier))
    assert (earlier["00"].celo_rating, earlier["30"].celo_rating) == pytest.approx((975, 2475), abs=0.5)


def test_a_newcomers_wild_first_rating_moves_nobody_and_widens_no_interval():
    scores = expected_scores({"a": 0, "b": 20, "c": 40}, 3000)
    before = rate_again(tally_of(*scores), {})
    lucky = rate_again(tally_of(*scores, ("new", "a", 3, 0)), remembered(before))
    settled = rate_again(tally_of(*scores, ("new", "a", 5000, 5000)), remembered(lucky))
    assert by_id(lucky)["b"].celo_high == pytest.approx(by_id(before)["b"].celo_high, abs=0.1)
    assert points(settled)["b"] == pytest.approx(points(before)["b"], abs=0.1)


def test_when_groups_meet_the_larger_keeps_its_scale():
    scores = [("a", "b", 500, 500), ("x", "y", 200, 200)]
    joined = rate_again(tally_of(*scores, ("x", "a", 100, 10)), remembered(rate_again(tally_of(*scores), {})))
    assert points(joined) == pytest.approx({"a": 1000, "b": 1000, "x": 1400, "y": 1400})


@pytest.mark.parametrize("scene", [Scene(20, 60), Scene(20, 1000, ties=0.4, traffic=20)], ids=["few", "ties"])
def test_intervals_cover_the_truth(scene):
    assert coverage(scene, runs=100)[:2] == pytest.approx([0.95, 0.95], abs=0.02)


def test_a_group_too_large_for_dense_algebra_gets_the_same_ratings(monkeypatch):
    _, battles = simulate(Scene(60, 500, ties=0.2), np.random.default_rng(0))
    dense = rate(battles)
    monkeypatch.setattr(covariance, "DENSE_MODELS", 10)
    large = rate(battles)
    assert points(large) == pytest.approx(points(dense))
    assert [row.celo_high for row in large.rows] == pytest.approx(
        [row.celo_high for row in dense.rows], abs=1
    )
    variances = [ratings.groups[0].leads(np.arange(3))[1] for ratings in (large, dense)]
    assert variances[0] == pytest.approx(variances[1], rel=0.1)


def test_a_long_chain_too_large_for_dense_algebra_keeps_the_uncertainty_of_opponents(monkeypatch):
    _, battles = simulate(Scene(100, 300, reach=2), np.random.default_rng(0))

    def margins_and_lead():
        ratings = rate(battles)
        ends = ratings.groups[0].leads(np.array([0, 99]))[1][0, 1]
        return [*(row.celo_high - row.celo_rating for row in ratings.rows), np.sqrt(ends)]

    dense = margins_and_lead()
    monkeypatch.setattr(covariance, "DENSE_MODELS", 10)
    assert margins_and_lead() == pytest.approx(dense, rel=0.3)
