from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from modelyard.artifacts import references
from modelyard.lifecycle import stopping
from modelyard.submissions import stages, submissions
from modelyard.submissions.intake.registration import take_in
from modelyard.submissions.listing import list_records
from modelyard.submissions.schema import parse_submission
from modelyard.submissions.status import MAY_BECOME, NotFound, Status, WrongStatus, change_status
from tests.support.installations import job_for, submitted, tear_down, tiny_submission
from tests.support.records import record_json


def test_simultaneous_intakes_get_one_version_each_and_retries_none(installation, tmp_path):
    given = parse_submission(tiny_submission(tmp_path))
    assert list_records(installation.database) == []
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: take_in(installation, given, f"key-{n // 2}"), range(24)))
    assert found[::2] == found[1::2]
    assert set(found) == {f"models-tiny_v{version}" for version in range(1, 13)}


def test_repos_that_differ_only_in_punctuation_share_no_id_or_service(installation):
    found = [submitted(installation, name) for name in ("a-b", "a_b", "a--b", "a-b")]
    assert found == ["models-a-b_v1", "models-a-b_v2", "models-a--b_v3", "models-a-b_v4"]


def test_users_text_is_stored_as_it_is(installation):
    text = "'); DROP TABLE submissions; -- {{ x }} %s :name $(HF_TOKEN) \u2603"
    record = record_json(
        installation.database, submitted(installation, model_name=text, formatter={"prompt_template": text})
    )
    assert record["model_name"] == record["formatter"]["prompt_template"] == text


@pytest.mark.parametrize(
    ("count", "label"),
    [(134_515_008, "135M"), (12_247_782_400, "12B"), (1_711_376_384, "1.7B"), (999_900_000, "1B")],
)
def test_sizes_read_as_people_name_them(count, label):
    assert submissions.size_label(count) == label


def test_a_repeated_change_of_status_is_stored_once(installation):
    submission_id = submitted(installation)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: change_status(installation.database, submission_id, Status.DEPLOYED, "Fine."),
                range(16),
            )
        )
    history = record_json(installation.database, submission_id)["status_history"]
    assert [(each["status"], each["reason"]) for each in history] == [
        ("pending", "Submitted."),
        ("deployed", "Fine."),
    ]


def test_only_the_listed_changes_of_status_are_allowed(installation):
    submission_id = submitted(installation)
    for old in Status:
        for new in set(Status) - MAY_BECOME[old] - {old}:
            submissions.update(installation.database, submission_id, status=old)
            with pytest.raises(WrongStatus, match=f"is {old}"):
                change_status(installation.database, submission_id, new, "No.")
    assert len(record_json(installation.database, submission_id)["status_history"]) == 1


def test_an_unknown_id_says_how_to_find_the_right_one(installation):
    with pytest.raises(NotFound, match="modelyard list"):
        record_json(installation.database, "nobody_v1")


def test_an_artifact_goes_with_its_last_reference(installation):
    first, second = submitted(installation), submitted(installation, targets=["a100", "l40s"])
    int8, fp8 = (
        Path(references.placement(installation.database, second, each).uri) for each in ("a100", "l40s")
    )
    for folder in (int8, fp8):
        folder.mkdir(parents=True)
    for each, left in ((second, [True, False]), (first, [False, False]), (first, [False, False])):
        stopping.fail(installation, each, "Cancelled.")
        tear_down(installation, each, "Not wanted.")
        assert [int8.exists(), fp8.exists()] == left


def test_a_deferred_stage_has_one_row_and_a_killed_one_no_duration(installation):
    submission_id = submitted(installation)
    for attempt in (1, 2, 2):
        stages.start(installation.database, job := job_for(submission_id, attempt=attempt))
    stages.end(installation.database, job)
    killed, retried = record_json(installation.database, submission_id)["stages"]
    assert (killed["state"], killed["seconds"]) == ("failed", None)
    assert "killed" in killed["error"]
    assert retried["state"] == "success"
    assert retried["seconds"] >= 0
    assert stages.errors(installation.database, submission_id, job.run) == {}
