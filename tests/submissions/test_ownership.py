from dataclasses import replace

import pytest

from modelyard.db.tables import now
from modelyard.errors import NonRetryableError
from modelyard.lifecycle import operations, stopping
from modelyard.lifecycle.requests import Action
from modelyard.submissions import results, submissions
from modelyard.submissions.ownership import CalledOff, claim
from tests.support.installations import job_for, submitted


def test_a_cancelled_run_cannot_take_the_submission_back_from_its_redeploy(installation):
    old, database = job_for(submitted(installation)), installation.database
    operations.request(installation, Action.CANCEL, old.submission_id)
    new = operations.request(installation, Action.REDEPLOY, old.submission_id).next_run.run

    with pytest.raises(NonRetryableError, match=f"{new.run_id} of modelyard_operate has taken"):
        claim(database, old, [])
    assert stopping.fail(installation, old.submission_id, "The old run ended.", owner=old.run) == "pending"
    assert submissions.load(database, old.submission_id).run == new


def test_a_cancelled_run_that_ends_late_leaves_the_results_of_its_redeploy(installation):
    old, database = job_for(submitted(installation)), installation.database
    operations.request(installation, Action.CANCEL, old.submission_id)
    run = operations.request(installation, Action.REDEPLOY, old.submission_id).next_run.run
    new = replace(old, run=run, restarted_at=now())
    results.save(database, new, {"passed": True})

    with pytest.raises(CalledOff):
        results.save(database, old, {"passed": False})
    with pytest.raises(CalledOff):
        results.forget(database, old)

    assert results.of_run(database, new) == {"passed": True}


def test_of_two_runs_that_were_started_together_the_first_to_ask_wins(installation):
    submission_id = submitted(installation)
    one, other = (
        replace(job_for(submission_id, run_id=name), restarted_at=now()) for name in ("one", "other")
    )
    for _ in range(2):
        claim(installation.database, one, [])
        with pytest.raises(NonRetryableError, match="The run one of"):
            claim(installation.database, other, [])
