import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.measure.stress.rounds import Attempt, judge_round
from modelyard.measure.stress.settings import StressRules

PERCENTS = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99]
# From Chaiverse's public submission pages: healthy times, failed times, percentiles, mean, passed.
PUBLISHED = [
    (
        [3.206239700317383, 2.419921398162842, 2.0949795246124268, 2.2307729721069336],
        [20.265414953],
        [
            2.1221382141113283,
            2.1492969036102294,
            2.203614282608032,
            2.268602657318115,
            2.3442620277404784,
            2.419921398162842,
            2.734448719024658,
            3.0489760398864743,
            6.618074750900272,
            13.44174485206604,
            16.853579902648924,
            19.583047943115233,
        ],
        6.043465709686279,
        False,
    ),
    (
        [2.4240834712982178, 2.0621840953826904, 2.69284987449646, 1.8853821754455566, 2.370664358139038],
        [],
        [
            1.9207425594329834,
            1.9561029434204102,
            2.026823711395264,
            2.12388014793396,
            2.247272253036499,
            2.370664358139038,
            2.39203200340271,
            2.413399648666382,
            2.477836751937866,
            2.5853433132171633,
            2.6390965938568116,
            2.6820992183685304,
        ],
        2.2870327949523928,
        True,
    ),
    (
        [4.097689390182495, 4.446833372116089, 1.9119553565979004, 2.508533477783203, 2.9862635135650635],
        [],
        [
            2.031270980834961,
            2.1505866050720215,
            2.3892178535461426,
            2.604079484939575,
            2.7951714992523193,
            2.9862635135650635,
            3.430833864212036,
            3.8754042148590084,
            4.167518186569214,
            4.307175779342652,
            4.37700457572937,
            4.432867612838745,
        ],
        3.1902550220489503,
        False,
    ),
    (
        [3.1616110801696777, 2.0360355377197266, 1.8478052616119385, 1.7841737270355225, 1.827716588973999],
        [],
        [
            1.7928822994232179,
            1.801590871810913,
            1.8190080165863036,
            1.8317343235015868,
            1.8397697925567627,
            1.8478052616119385,
            1.9230973720550537,
            1.998389482498169,
            2.261150646209717,
            2.711380863189697,
            2.9364959716796872,
            3.1165880584716796,
        ],
        2.1314684391021728,
        True,
    ),
]


@pytest.mark.parametrize(("healthy", "failed", "percentiles", "mean", "passed"), PUBLISHED)
def test_published_rounds_are_reproduced(healthy, failed, percentiles, mean, passed):
    attempts = [*map(Attempt, healthy), *(Attempt(seconds, "Timed out.") for seconds in failed)]
    result = judge_round(1, attempts, StressRules())
    assert result.percentiles == pytest.approx(
        dict(zip(map(str, PERCENTS), percentiles, strict=True)), abs=1e-9
    )
    assert result.mean == pytest.approx(mean, abs=1e-9)
    assert (result.requests, result.failures, result.passed) == (5, len(failed), passed)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=20))
def test_percentiles_are_numpys(seconds):
    result = judge_round(1, list(map(Attempt, seconds)), StressRules())
    assert list(result.percentiles.values()) == pytest.approx(np.percentile(seconds, PERCENTS))


def test_a_quick_failure_fails_the_round_and_a_mean_at_the_limit_does_not():
    assert not judge_round(1, [Attempt(0.1), Attempt(0.1, "Refused.")], StressRules()).passed
    assert judge_round(1, [Attempt(2), Attempt(4)], StressRules()).passed
