import html
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.submissions.records import get_record
from modelyard.web.pages.charts import linear
from modelyard.web.pages.submission import as_one_file, describe
from tests.support.installations import environment_for, modelyard
from tests.support.records import START, changed, profile_at


@pytest.fixture
def record(installation, models):
    return get_record(installation.database, models["good"])


@given(st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 5)), min_size=1), st.booleans())
def test_an_axis_covers_its_values_with_a_few_ticks(values, from_zero):
    axis = linear("", values, from_zero=from_zero)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 8


def test_each_targets_newest_curve_is_drawn_with_the_target_latency(record):
    chart = describe(record, START)["curves"]
    assert ([series.name for series in chart.series], chart.rule.x) == (["l40s", "mi300x"], 3.7)
    newest = [(row.latency_mean, row.throughput) for row in record.latencies]
    assert [(mark.x, mark.y) for mark in chart.series[0].marks] == newest


def test_a_regression_is_marked_even_if_it_no_longer_reaches_the_target(record):
    marks = describe(record, START)["history"].series[0].marks
    assert [(mark.y, mark.flag) for mark in marks] == [(1.5, None), (1.2, "regression")]
    record.profiles[-1] = changed(record.profiles[-1], **dict(profile_at(0.1)))
    assert [mark.flag for mark in describe(record, START)["history"].series[0].marks] == [None, "regression"]


def test_stages_are_laid_out_in_time_and_a_running_one_grows(record):
    first, second = record.stages[:2]
    record.stages = [first, changed(second, state="running", ended_at=None, seconds=None)]
    (timeline,) = describe(record, START + timedelta(seconds=4 * first.seconds))["timelines"]
    assert [(round(bar.start), round(bar.width)) for bar in timeline.bars] == [(0, 25), (25, 75)]
    assert timeline.state == "running"


def test_a_page_updates_quickly_until_its_run_has_been_silent_for_a_while(record):
    now = datetime.now(UTC)
    assert describe(record, now)["is_running"]
    assert not describe(record, now + timedelta(hours=1))["is_running"]
    assert describe(changed(record, status="pending"), now + timedelta(hours=1))["is_running"]


def test_the_cause_stands_on_top_with_a_link_to_its_log(http, models):
    page = http.get(f"/submissions/{models['failed']}").text
    log = f"../../dags/modelyard__{models['failed']}/runs/submitted/tasks/wait_ready?try_number=1"
    assert page.index("Why it failed") < page.index(log) < page.index('id="stages"')
    assert re.findall(r'data-action="(\w+)"', page) == ["redeploy", "scale", "teardown"]


def test_a_run_that_no_airflow_kept_has_no_links(record):
    assert "try_number" in as_one_file(record, "https://airflow.test")
    record.stages = [changed(stage, run_id="manual__1") for stage in record.stages]
    assert "try_number" not in as_one_file(record, "https://airflow.test")


def test_show_writes_one_file_that_holds_the_whole_record_and_asks_for_nothing(
    installation, record, tmp_path
):
    environment, path = environment_for(installation.settings.home.parent), tmp_path / "page.html"
    assert str(path) in modelyard("show", record.submission_id, "--html", path, env=environment).stderr
    page = path.read_text()
    assert re.findall(r"<script|<button|src=|url\(|@import|href=.*?>", page) == ['href="data:,">']
    assert "<polyline" in page
    assert json.loads(html.unescape(re.search("<pre>(.*)</pre>", page, re.S)[1])) == record.model_dump(
        mode="json"
    )


def test_the_score_is_shown_with_its_interval_or_the_reason_for_none(record):
    assert record.newest_score.details in as_one_file(record, "https://airflow.test")
    silent = {"score": None, "interval": None, "flagged": 0, "empty": 200}
    record.safety_scores = [changed(record.newest_score, **silent)]
    assert "all 200 replies were empty" in as_one_file(record, "https://airflow.test")
