from hypothesis import given
from hypothesis import strategies as st

from modelyard.ranking.pareto import unbeaten


@given(st.dictionaries(st.sampled_from("abcdefghij"), st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_a_model_is_marked_unless_another_beats_it_on_both(points):
    beaten = {key for key, (x, y) in points.items() if any(u > x and v > y for u, v in points.values())}
    assert unbeaten(points) == points.keys() - beaten
