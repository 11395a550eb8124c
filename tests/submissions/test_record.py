import html

import pytest
from pydantic import BaseModel
from rich.console import Console

from modelyard.cli.summary import summary
from modelyard.measure.profiling import profiles
from modelyard.measure.safety.scores import Scoring
from modelyard.submissions import record as types
from modelyard.submissions import records, results
from modelyard.submissions.record import Record
from modelyard.submissions.records import get_record
from modelyard.submissions.stages import TaskRun
from modelyard.web.pages.submission import as_one_file
from tests.support.installations import job_for, quick_installation, submitted
from tests.support.records import measured, record_json

MARKUP = "<b id='theirs'>[red]{{ 7 * 7 }}"


@pytest.fixture
def installation(tmp_path):
    return quick_installation(tmp_path)


def save(installation, submission_id, stage, value):
    results.save(installation.database, TaskRun(submission_id, job_for(submission_id).run, stage), value)


def shown(record):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(summary(record))
    return capture.get()


def test_the_json_gives_the_same_record_back_with_a_newer_servers_fields(installation):
    sent = record_json(installation.database, measured(installation))
    sent["new_figure"] = sent["profiles"][0]["new_figure"] = 1
    assert Record(**sent).model_dump(mode="json") == sent
    assert sent["timestamp"].endswith("+00:00")


def test_an_unfinished_profile_or_score_has_no_figures_and_is_not_the_newest(installation):
    submission_id = submitted(installation)
    profiles.begin(installation.database, job_for(submission_id, target="cpu"), None, {"CPU": 1})
    Scoring.open(installation.database, submission_id, "b", "guard").fail("It is unreachable.")
    record = get_record(installation.database, submission_id)
    assert (record.newest_profiles, record.newest_score) == ({}, None)
    assert "latencies" not in record.model_dump()["profiles"][0]
    assert "score" not in record.model_dump()["safety_scores"][0]


def test_what_a_step_returned_is_in_the_json_in_show_and_on_the_page_as_text(installation):
    submission_id = submitted(installation)
    assert record_json(installation.database, submission_id)["steps"] == {}
    save(installation, submission_id, "step_review", {"licence": MARKUP})
    save(installation, submission_id, "step_step_two", None)
    record = get_record(installation.database, submission_id)
    assert record.model_dump()["steps"] == {"review": {"licence": MARKUP}, "step_two": None}
    assert f'{{"licence": "{MARKUP}"}}' in shown(record)
    section = as_one_file(record).partition('id="results"')[2].partition('id="facts"')[0]
    assert MARKUP in html.unescape(section)
    assert "<b id" not in section


def test_a_stages_result_needs_only_a_field(installation, monkeypatch):
    class Licence(BaseModel):
        name: str

    class Results(types.Results):
        licence: Licence | None = None

    class Extended(Results, Record):
        pass

    monkeypatch.setattr(types, "Results", Results)
    monkeypatch.setattr(records, "Results", Results)
    monkeypatch.setattr(records, "Record", Extended)
    submission_id = submitted(installation)
    assert record_json(installation.database, submission_id)["licence"] is None
    save(installation, submission_id, "licence", {"name": "Apache-2.0"})
    record = get_record(installation.database, submission_id)
    assert record.licence == Licence(name="Apache-2.0")
    assert '{"name": "Apache-2.0"}' in shown(record)
    assert "<h2>licence</h2>" in as_one_file(record)
