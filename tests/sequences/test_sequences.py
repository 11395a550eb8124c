"""A short random sequence, twice. `long_sequences.py` has the many that `make test-faults` plays."""

import pytest

from tests.sequences.sequence import sequence_of

pytestmark = pytest.mark.servers


def test_the_promises_hold_and_a_seed_gives_the_same_turns_each_time(shared):
    def story():
        with sequence_of(shared, 0) as sequence:
            assert sequence.play(8) == []
        return sequence.story()

    assert story() == story()
