"""Random operations between the real tasks, and then the audit. pytest runs this file only if it is named.

`MODELYARD_TEST_SEEDS=7` replays one sequence, and `MODELYARD_TEST_SEEDS=100-199` plays others.
"""

import collections
import os

import pytest

from modelyard.lifecycle import runs, stopping
from modelyard.submissions import status
from tests.sequences.sequence import sequence_of

LENGTH = 40
FIRST, _, LAST = os.environ.get("MODELYARD_TEST_SEEDS", "1-26").partition("-")


@pytest.fixture(scope="module")
def counts(request):
    yield (counts := collections.Counter())
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        for kind in ("accepted", "refused", "between"):
            found = {action: count for (action, each), count in sorted(counts.items()) if each == kind}
            print(f"\n{kind}: {sum(found.values())} {found}")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_promises_hold(shared, counts, seed):
    with sequence_of(shared, seed) as sequence:
        violations = sequence.play(LENGTH)
    counts.update(sequence.counts)
    assert not violations, "\n".join([*violations, f"Replay it with MODELYARD_TEST_SEEDS={seed}."])


def let_profiles_outlast_a_deactivation(monkeypatch):
    def change_status(connection, submission_id, new, reason, **options):
        return status.change_status(
            connection, submission_id, new, reason, **options | {"calls_off": new != "inactive"}
        )

    monkeypatch.setattr(stopping, "change_status", change_status)


def ignore_the_submit_run(monkeypatch):
    monkeypatch.setattr(runs, "SUBMIT_DAG", "another")


@pytest.mark.parametrize(
    ("undo", "violation"),
    [(let_profiles_outlast_a_deactivation, "had been stopped"), (ignore_the_submit_run, "is still pending")],
)
def test_the_sequences_find_a_fix_that_is_undone(shared, monkeypatch, undo, violation):
    def finds_it(seed):
        with sequence_of(shared, seed) as sequence:
            found = [each for each in sequence.play(LENGTH // 2) if violation in each]
        print(*found, sep="\n")
        return bool(found)

    undo(monkeypatch)
    assert any(map(finds_it, range(1, 31)))
