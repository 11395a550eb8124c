import itertools

import pytest
from scipy.stats import binom, binomtest

from modelyard.measure.evaluation.paired import RISK, chance_of_losing, standing


def test_it_is_the_exact_one_sided_sign_test():
    for worse, better in itertools.product([0, 1, 5, 40, 1000], [1, 7, 900]):
        expected = binomtest(worse, worse + better, alternative="greater").pvalue
        assert chance_of_losing(worse, better) == pytest.approx(expected)


def test_an_equal_model_is_called_worse_at_most_as_often_as_the_risk():
    for differing in range(60):
        losses = [lost for lost in range(differing + 1) if standing(lost, differing - lost) == "worse"]
        assert binom.pmf(losses, differing, 0.5).sum() <= RISK


@pytest.mark.parametrize(
    ("worse", "better", "expected"), [(0, 0, "same"), (4, 0, "too_close"), (5, 0, "worse"), (0, 5, "better")]
)
def test_it_takes_five_cases_to_be_clear(worse, better, expected):
    assert standing(worse, better) == expected
