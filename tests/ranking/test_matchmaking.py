from collections import Counter

import numpy as np
import pytest

from modelyard.ranking.matchmaking import Contender, choose_pair


def draws(*contenders):
    random = np.random.default_rng(0)
    return [choose_pair([Contender(*each) for each in contenders], random) for _ in range(300)]


def share_with(pairs, *models):
    return np.mean([set(models) <= set(pair) for pair in pairs])


def test_a_newcomer_gets_the_battles_on_either_side():
    pairs = draws(*((name, 2000, 1000, 1) for name in "abcdef"), ("new", 0, None, None))
    assert share_with(pairs, "new") > 0.95
    assert Counter(a for a, _ in pairs)["new"] == pytest.approx(150, abs=30)
    assert all(a != b for a, b in pairs)


def test_close_models_meet_more_than_distant_ones():
    pairs = draws(("a", 500, 1000, 1), ("b", 500, 1010, 1), ("x", 500, 1600, 1), ("y", 500, 1590, 1))
    assert share_with(pairs, "a", "b") + share_with(pairs, "x", "y") > 0.7


def test_groups_that_never_met_are_brought_together():
    pairs = draws(("a", 500, 1000, 1), ("b", 500, 1000, 1), ("x", 500, 1600, 2), ("y", 500, 1600, 2))
    assert share_with(pairs, "a", "b") + share_with(pairs, "x", "y") < 0.02


def test_two_models_meet_however_far_apart():
    assert set(draws(("a", 10**7, 1e6, 1), ("b", 10**7, 0, 1))) == {("a", "b"), ("b", "a")}
