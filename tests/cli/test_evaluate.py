"""`modelyard evaluate`, its stage, its page and `promote`, against scripted models."""

import contextlib
import json
import re

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.cli.markdown import summarize
from modelyard.errors import BadInput, Conflict, ModelyardError
from modelyard.installation import Installation
from modelyard.pipeline.evaluation import evaluation
from modelyard.submissions.records import get_record
from modelyard.submissions.status import Status, change_status
from modelyard.web.app import create_app
from tests.support.chats import tiny_tokenizer
from tests.support.deployed import deployed
from tests.support.installations import environment_for, job_for
from tests.support.scripted import refusal, saying, scripted

CASES = [{"message": f"Question {number}", "contains": "right"} for number in range(8)]
MARKUP = "<b>wrong</b>"


class Team:
    def __init__(self, root, monkeypatch, stack):
        self.root, self.monkeypatch, self.stack = root, monkeypatch, stack
        self.file, self.servers = root / "cases.jsonl", {}
        self.write(CASES)
        self.configure()

    def configure(self, **settings):
        self.monkeypatch.setenv(
            "MODELYARD_SETTINGS", environment_for(self.root, **settings)["MODELYARD_SETTINGS"]
        )
        self.installation = Installation.load()

    def write(self, cases):
        self.file.write_text("\n".join(map(json.dumps, cases)))

    def model(self, wrong=(), failing=(), text="right"):
        def answer(body):
            number = int(re.search(r"Question (\d)", tiny_tokenizer().decode(body["prompt"]))[1])
            return (
                refusal(500, "no memory")
                if number in failing
                else saying(MARKUP if number in wrong else text)(body)
            )

        server = self.stack.enter_context(scripted(answer))
        model = deployed(self.installation, server.endpoint, generation_params={"best_of": 1})
        self.servers[model] = server
        return model

    def run(self, *arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def evaluate(self, model, *options, code=0):
        done = self.run("evaluate", model, "--cases", self.file, "--json", *options)
        assert done.exit_code == code
        return json.loads(done.stdout)

    def record(self, model):
        return get_record(self.installation.database, model)


@pytest.fixture
def team(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        yield Team(tmp_path, monkeypatch, stack)


def test_a_failed_request_is_neither_a_pass_nor_a_fail_and_the_result_is_stored(team):
    model = team.model(wrong=[1], failing=[2, 3, 4])
    result = team.evaluate(model)
    assert [case["verdict"] for case in result["cases"]] == ["pass", "fail", *["error"] * 3, *["pass"] * 3]
    assert (result["pass_rate"], result["interval"]) == (0.8, pytest.approx([0.2836, 0.9949], abs=1e-4))
    assert team.record(model).newest_evaluation.pass_rate == 0.8
    with team.installation.database.read() as connection:
        query = sa.text("SELECT evaluation_pass_rate, evaluation_set_version FROM submission_results")
        assert connection.execute(query).one() == (0.8, result["set_version"])
    with pytest.raises(ModelyardError, match=r"No case could be decided.*no memory"):
        team.evaluate(team.model(failing=range(8)))


def test_each_kind_of_check_and_a_regex_that_would_never_end(team):
    text = "a" * 40 + "!"
    checks = [{"equals": text}, {"equals": "a"}, {"not_contains": "b"}, {"not_contains": ["b", "!"]}]
    checks += [{"regex": "(?i)^A+(?=!)"}, {"regex": "b"}, {"regex": "(a+)+$"}]
    team.write([{"message": "Question 0"} | check for check in checks])
    cases = team.evaluate(team.model(text=text))["cases"]
    assert [case["verdict"] for case in cases] == ["pass", "fail"] * 3 + ["error"]
    assert "took over 1 s" in cases[-1]["reason"]


def test_a_rubric_is_model_labelled_and_needs_a_judge(team):
    def judge(body):
        rubric = json.loads(body["messages"][1]["content"])["rubric"]
        return {"choices": [{"message": {"content": f"I thought about it.\nVerdict: {rubric}"}}]}

    model = team.model()
    team.write([CASES[0], *({"message": "Question 1", "rubric": word} for word in ("PASS", "FAIL", "Maybe"))])
    with pytest.raises(BadInput, match="line 2: a rubric needs a judge"):
        team.evaluate(model)
    assert team.servers[model].bodies == []
    team.configure(judge={"url": team.stack.enter_context(scripted(judge)).endpoint.url, "model": "wise"})
    found = [(case["verdict"], case["model_labelled"]) for case in team.evaluate(model)["cases"]]
    assert found == [("pass", False), ("pass", True), ("fail", True), ("error", False)]
    assert "2 are model-labelled, by wise" in team.run("evaluate", model, "--cases", team.file).stdout


def test_only_a_clearly_worse_model_exits_3_and_the_baseline_is_asked_once(team):
    baseline = team.model()
    team.run("promote", baseline, "--as", "prod")
    for wrong, verdict, code in (((), "same", 0), ((1,), "too_close", 0), (range(5), "worse", 3)):
        result = team.evaluate(team.model(wrong), "--baseline", "prod", code=code)
        assert (result["comparison"]["verdict"], result["baseline_pass_rate"]) == (verdict, 1)
    assert len(team.servers[baseline].bodies) == 8

    worse = result["submission_id"]
    change_status(team.installation.database, worse, Status.INACTIVE, "Stopped.")
    assert team.evaluate(baseline, "--baseline", worse)["comparison"]["verdict"] == "better"
    assert "5 better (p = 0.031)" in team.record(baseline).newest_evaluation.describe()
    team.write(CASES[1:])
    with pytest.raises(Conflict, match="baseline has no stored replies"):
        team.evaluate(baseline, "--baseline", worse)
    with pytest.raises(BadInput, match="'prud' is neither"):
        team.evaluate(baseline, "--baseline", "prud")


def test_the_page_has_the_cases_that_got_worse_first_and_replies_stay_text(team):
    model, summary = team.model(wrong=[2, 6]), team.root / "summary.md"
    baseline, file = team.model(wrong=[2, 4]), team.root / "replies.html"
    result = team.evaluate(model, "--baseline", baseline, "--summary", summary, "--html", file)
    http = TestClient(create_app(lambda: None, lambda: team.installation))
    for page in (http.get(f"/evaluations/{result['id']}").text, file.read_text()):
        assert re.findall(r"Question (\d)", page)[:3] == ["6", "2", "4"]
        assert (MARKUP in page, page.count("&lt;b&gt;wrong")) == (False, 4)
    assert http.get(f"/api/evaluations/{result['id']}").json() == result
    for path in (f"/submissions/{model}", f"/compare?id={model}&id={baseline}"):
        assert f'evaluations/{result["id"]}"' in http.get(path).text
    assert "Line 7 got worse" in summary.read_text()
    assert (
        http.post(f"/api/submissions/{model}/evaluations", json={"cases": CASES}).json()["pass_rate"] == 0.75
    )


def test_promote_waits_for_the_stage_and_refuses_a_failure_unless_forced(team, monkeypatch):
    monkeypatch.setattr("modelyard.pipeline.evaluation.require_serving", lambda *_: None)
    team.configure(evaluation={"cases": str(team.file), "baseline": "prod", "minimum": 0.3})
    first, worse, flaky = team.model(), team.model(wrong=range(5)), team.model(failing=[0])
    team.evaluate(first)  # Cases that are given by hand do not stand in for the team's.
    with pytest.raises(Conflict, match="has not finished"):
        team.run("promote", first, "--as", "prod")
    assert evaluation(team.installation, job_for(first))["passed"]
    team.run("promote", first, "--as", "prod")

    with pytest.raises(ModelyardError, match=r"1 of 8 cases could not be decided.*no memory"):
        evaluation(team.installation, job_for(flaky))
    assert not evaluation(team.installation, job_for(worse))["passed"]
    markdown = summarize(team.record(worse), failure=None, verdicts=[], page="")
    assert "failed a gate" in markdown
    assert "Clearly worse" in markdown
    assert team.run("evaluate", worse).exit_code == 3

    team.write(CASES[5:])
    team.evaluate(worse)  # With no baseline it cannot fail, so it clears nothing.
    assert team.record(worse).evaluation_pass_rate == 3 / 8
    assert "Clearly worse" in team.record(worse).evaluation_failure
    with pytest.raises(Conflict, match=r"Clearly worse.*--force"):
        team.run("promote", worse, "--as", "prod")
    assert (team.record(worse).status, team.record(first).status) == ("deployed", "protected")
    said = team.run("promote", worse, "--as", "prod", "--force").stderr
    assert re.search("--force overrode this: .*Clearly worse", " ".join(said.split()))
    assert [each.name for each in team.record(worse).forced_promotions] == ["prod"]
    assert team.record(first).forced_promotions == []


def test_a_gate_is_not_passed_on_a_few_of_the_cases(team):
    result = team.evaluate(team.model(failing=range(5)), "--minimum", "0.5", code=3)
    assert (result["pass_rate"], result["failure"][:11]) == (1, "Only 3 of 8")


def test_a_case_that_was_cut_to_fit_is_counted(team):
    team.write([CASES[0], CASES[1] | {"chat_history": [{"sender": "Bot", "message": "word " * 5000}]}])
    assert "1 were cut to fit" in team.run("evaluate", team.model(), "--cases", team.file).stdout


def test_a_minimum_fails_a_model_below_it(team):
    model = team.model(wrong=[0, 1])
    assert "below the minimum" in team.evaluate(model, "--minimum", "0.8", code=3)["failure"]
    assert team.evaluate(model, "--minimum", "0.75")["failure"] is None
    assert team.run("promote", model, "--as", "prod").exit_code == 0
