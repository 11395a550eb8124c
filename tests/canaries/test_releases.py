"""Canaries and rollbacks by hand, and the checks that need no traffic."""

import html
from unittest import mock

import pytest
from fastapi.testclient import TestClient

from modelyard.canaries import checks, steps
from modelyard.canaries.tallies import Tally
from modelyard.db import tables
from modelyard.lifecycle import stopping
from modelyard.pipeline import deployed
from modelyard.submissions import submissions
from modelyard.submissions.health import report_unhealthy
from modelyard.submissions.stages import TaskRun
from modelyard.traffic import counts
from modelyard.traffic.counts import Count
from modelyard.web.app import create_app
from tests.lifecycle.scenario import Scenario, age
from tests.lifecycle.test_routes import RecordedRuns
from tests.support.installations import quick_installation


class Release(Scenario):
    """`old` is promoted as prod, and `new` serves."""

    def __init__(self, installation):
        super().__init__(installation)
        self.runs = RecordedRuns()
        self.http = TestClient(create_app(lambda: "kim", lambda: installation, self.runs))
        self.old, self.new = self.deployed(), self.deployed()
        self.promote(self.old)

    def promote(self, model, **fields):
        return self.http.put("/api/names/prod", json={"submission_id": model} | fields).json()

    def roll_back(self):
        return self.http.post("/api/names/prod/rollback").json()

    def name(self):
        return self.http.get("/api/names/prod").json()

    def check_with_good_traffic(self):
        with self.database.read() as connection:
            step = steps.open_step(connection, "prod")
        tallies = {(step.id, cohort): Tally(requests=5, seconds=5) for cohort in range(300)}
        counts.add_batch(self.database, f"step {step.id}", 1, {("key", self.new): Count()}, tallies)
        checks.check_all(self.database, self.installation.settings)

    def finish_redeploy(self, model):
        """The run's task `deployed`, with its service and its checks taken for granted."""
        stored = submissions.load(self.database, model)
        with mock.patch.multiple(
            deployed, _require_checks=mock.DEFAULT, deploy_and_wait=lambda *_: mock.Mock()
        ):
            deployed.deployed(self.installation, TaskRun(model, stored.run, "deployed"))


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "CHECK_SECONDS", 0)
    canary = {"shares": ["10%", "50%"], "minutes": 0, "requests": 10, "users": 10}
    return Release(quick_installation(tmp_path, canary=canary))


def test_a_canary_is_raised_and_completed_and_both_models_are_protected_meanwhile(release):
    old, new = release.old, release.new
    assert [release.promote(new, share=share)["changed"] for share in ("10%", 0.1, "25%")] == [
        True,
        False,
        True,
    ]
    assert (release.name()["submission_id"], release.name()["canary"]["share"]) == (old, 0.25)
    age(release.installation, 500)
    assert (release.run_lifecycle(), release.statuses(old, new)) == ([], ["protected"] * 2)
    assert "`modelyard rollback prod`" in release.http.post(f"/api/submissions/{new}/deactivate").text

    done = release.promote(new)
    assert (done["submission_id"], done["canary"], done["rollback"]["to_id"]) == (new, None, old)
    record = release.record(new)
    assert [each["holder"] for each in record["protections"]] == ["name:prod"]
    assert [(each["change"], each["actor"]) for each in record["name_history"]] == [
        ("canary", "kim"),
        ("canary", "kim"),
        ("promoted", "kim"),
    ]


def test_a_rollback_ends_the_canary_and_a_repeat_goes_no_further_back(release):
    release.promote(release.new)
    release.promote(third := release.deployed(), share="10%")
    answers = [release.roll_back() for _ in range(2)]
    assert [(each["submission_id"], each["canary"], each["changed"]) for each in answers] == [
        (release.new, None, True),
        (release.new, None, False),
    ]
    age(release.installation, 24)
    assert ("unprotect", third) in release.run_lifecycle()


@pytest.mark.parametrize("ending", ["another model", "the stable model", "no name"])
def test_whatever_else_happens_to_the_name_ends_its_canary(release, ending):
    release.promote(release.new, share="10%")
    if ending == "no name":
        release.http.delete("/api/names/prod")
    release.promote(release.deployed() if ending == "another model" else release.old)
    assert release.name()["canary"] is None
    assert [bool(each["until"]) for each in release.record(release.new)["protections"]] == [True]


def test_a_canary_needs_another_model_and_a_name_has_one_at_most(release):
    assert "has to be another model" in release.promote(release.old, share="10%")["detail"]
    for fields in ({"share": "10%"}, {"auto": True}):
        assert (
            "has none"
            in release.http.put("/api/names/new", json={"submission_id": release.new} | fields).text
        )
    release.promote(release.new, share="10%")
    assert "is a canary of prod already" in release.promote(release.deployed(), share="10%")["detail"]


def test_only_auto_climbs_and_it_waits_without_traffic(release):
    release.promote(release.new, share="10%")
    release.check_with_good_traffic()
    assert (release.name()["canary"]["share"], release.name()["canary"]["state"]) == (0.1, "holding_up")

    release.promote(release.new, auto=True)
    for _ in range(3):
        checks.check_all(release.database, release.installation.settings)
    canary = release.name()["canary"]
    assert (canary["share"], canary["state"]) == (0.5, "waiting")
    assert "Too little traffic" in canary["reason"]
    assert not release.promote(release.new, share="10%", auto=True)["changed"]

    release.check_with_good_traffic()
    assert release.name()["submission_id"] == release.new
    page = release.http.get("/names/prod").text
    assert ("Latency over time" in page, checks.ACTOR in page) == (True, True)
    periods = release.http.get("/api/names/prod/periods").json()
    assert [(each["share"], each["stable"]["requests"] + each["canary"]["requests"]) for each in periods] == [
        (0.1, 1500),
        (0.5, 1500),
    ]


def test_auto_waits_for_an_evaluation_that_has_failed_since_the_start(release, monkeypatch):
    release.promote(release.new, auto=True)
    monkeypatch.setattr("modelyard.measure.evaluation.evaluations._why_not_promoted", lambda *_: "It failed.")
    release.check_with_good_traffic()
    canary = release.name()["canary"]
    assert (canary["share"], canary["state"], "It failed." in canary["reason"]) == (0.1, "waiting", True)


def test_a_canary_that_has_stopped_is_rolled_back_without_any_traffic(release):
    release.promote(release.new, share="10%")
    stopping.deactivate(release.installation, release.new, "Lost.", even_if_protected=True)
    checks.check_all(release.database, release.installation.settings)
    assert release.name()["canary"] is None
    assert release.database.first(tables.events.select().filter_by(kind="rolled_back")).message.endswith(
        "It is inactive."
    )


def test_after_an_automatic_rollback_neither_a_retry_nor_a_rollback_acts_by_accident(release):
    release.promote(release.new)
    release.promote(third := release.deployed(), share="10%")
    report_unhealthy(release.database, third, "It crashes.", tables.now())
    checks.check_all(release.database, release.installation.settings)
    assert f"promote {release.old} --as prod" in release.roll_back()["detail"]
    assert "It crashes." in release.name()["why_no_rollback"]
    for fields in ({"share": "50%"}, {}):
        assert "with --force" in release.promote(third, **fields)["detail"]
    assert (forced := release.promote(third, share="50%", force=True))["changed"]
    assert "It crashes." in forced["overrode"]
    assert forced["overrode"] in release.http.get("/api/names/prod/history").json()[0]["message"]


def test_the_history_says_who_removed_a_name(release):
    release.http.delete("/api/names/prod")
    last = release.http.get("/api/names/PROD/history").json()[0]
    assert (last["change"], last["actor"]) == ("removed", "kim")
    assert release.http.get("/api/names/other/history").status_code == 404


@pytest.fixture
def fourth_day(release):
    release.promote(release.new)
    age(release.installation, 24)
    release.run_lifecycle()
    stopping.deactivate(release.installation, release.old, "Idle.")
    return release


def test_the_previous_model_keeps_its_files_and_a_rollback_redeploys_it_and_then_switches(fourth_day):
    release, old = fourth_day, fourth_day.old
    age(release.installation, 1000)
    assert (release.run_lifecycle(), release.manifest(old).exists()) == ([], True)

    answers = [release.roll_back() for _ in range(2)]
    assert [(each["submission_id"], each["changed"]) for each in answers] == [
        (release.new, True),
        (release.new, False),
    ]
    assert answers[1]["rollback"] == {"to_id": old, "kind": "redeploys", "is_under_way": True}
    assert [(each.conf["action"], each.conf["submission_id"]) for each in release.runs.requests] == [
        ("redeploy", old)
    ]

    release.finish_redeploy(old)
    assert (release.name()["submission_id"], release.statuses(old)) == (old, ["protected"])
    last = release.http.get("/api/names/prod/history").json()[0]
    assert (last["change"], last["actor"]) == ("rolled_back", "kim")


def test_a_rollback_whose_redeploy_was_cancelled_does_not_happen_at_a_later_redeploy(fourth_day):
    release = fourth_day
    release.roll_back()
    for action in ("cancel", "redeploy"):
        assert release.http.post(f"/api/submissions/{release.old}/{action}").is_success
    release.finish_redeploy(release.old)
    assert release.name()["submission_id"] == release.new


def test_no_rollback_is_offered_to_a_model_that_was_torn_down_by_hand(fourth_day):
    release = fourth_day
    assert "Roll back" in release.http.get("/names/prod").text
    release.http.post(f"/api/submissions/{release.old}/teardown")
    name = release.name()
    assert (name["rollback"], name["why_no_rollback"]) == (None, release.roll_back()["detail"])
    page = html.unescape(release.http.get("/names/prod").text)
    assert ("Roll back" in page, "is torn down" in page) == (False, True)


def test_a_model_that_is_no_longer_the_previous_one_loses_its_files_as_usual(fourth_day):
    fourth_day.promote(fourth_day.deployed())
    age(fourth_day.installation, 168)
    assert ("teardown", fourth_day.old) in fourth_day.run_lifecycle()
