"""`modelyard submit` against a stand-in that fails when told to. tests/real_airflow has it against the real one."""

import json
import re

import httpx
import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.errors import BadInput, ModelyardError
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.submissions import ids
from tests.support.records import changed


class StandIn:
    """Every run ends at once. `faults` are what the next looks at the record meet: an error, an answer or a status."""

    def __init__(self, record):
        self.record, self.outcome, self.rejection = record, "success", None
        self.runs, self.logins, self.faults = {}, 0, []

    def __call__(self, request):
        if "/api/submissions/" in request.url.path and self.faults:
            if isinstance(fault := self.faults.pop(0), Exception):
                raise fault
            if isinstance(fault, httpx.Response):
                return fault
            return httpx.Response(fault, json={"detail": "Token Expired"})
        found = self.answer(request.url.path, json.loads(request.content or "null"))
        return httpx.Response(200 if found else 404, json=found or {"detail": "There is none."})

    def answer(self, path, body):
        if path == "/auth/token":
            assert body == {"username": "ci", "password": "word"}
            self.logins += 1
            return {"access_token": "fresh"}
        if body:
            run = {"conf": body["conf"], "state": "failed" if self.rejection else "success"}
            xcom = {"rejection": self.rejection} if self.rejection else {"return_value": self.id}
            return self.runs.setdefault(body["dag_run_id"], run | xcom)
        if found := re.search(rf"{SUBMIT_DAG}/dagRuns/([^/]+)(?:.*xcomEntries/(\w+))?", path):
            run, key = self.runs.get(found[1]), found[2]
            return run and key in run and {"value": run[key]} if key else run
        return {
            f"/api/v2/dags/{SUBMIT_DAG}": {"is_paused": False},
            f"/api/v2/dags/modelyard__{self.id}/dagRuns/submitted": self.outcome and {"state": self.outcome},
            f"/modelyard/api/submissions/{self.id}": self.record.model_dump(mode="json"),
            "/modelyard/api/names/production": {"submission_id": self.id},
        }.get(path)

    @property
    def id(self):
        return self.record.submission_id


@pytest.fixture
def airflow(record, monkeypatch, tmp_path):
    stand_in = StandIn(record)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: stand_in(request))
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "HOME": str(tmp_path),
        "AIRFLOW_USERNAME": '"ci"',
        "AIRFLOW_PASSWORD": "word\n",
    }.items():
        monkeypatch.setenv(f"MODELYARD_{name}", value)
    for name in ("one", "two"):
        (tmp_path / name).write_text(json.dumps({"model_repo": f"owner/{name}"}))
    return stand_in


def submit(*options, file="one"):
    arguments = ["submit", file, "--url", "http://127.0.0.1", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_gates_set_the_exit_code_and_leave_their_verdicts(airflow, tmp_path):
    assert (
        submit("--min-throughput", "2", "--max-regression", "0%", "--baseline", "production").exit_code == 0
    )
    done = submit(
        "--min-throughput", "1", "--min-family-friendly", "99%", "--json", "--summary", "summary.md"
    )
    assert done.exit_code == 3
    assert [each["passed"] for each in json.loads(done.stdout)["gates"]] == [True, False]
    assert "stress_check" in done.stderr
    assert "failed a gate" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize("outcome", ["failed", None])
def test_a_run_that_is_red_or_gone_is_a_failure_and_not_a_failed_gate(airflow, broken, tmp_path, outcome):
    airflow.record, airflow.outcome = broken, outcome
    with pytest.raises(ModelyardError, match="wait_ready"):
        submit("--min-throughput", "1", "--summary", "summary.md")
    assert "wait_ready" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--min-throughput nan", "a number"),
        ("--max-regression 10 --baseline production", "10%"),
        ("--max-regression 0.1", "go together"),
        ("--max-regression 0.1 --baseline nobody", "There is none"),
        ("--summary absent/summary.md", "Cannot write"),
        ("--idempotency-key=", "is empty"),
        ("--url http://127.0.0.1:port", "URL"),
    ],
)
def test_a_mistake_is_named_before_anything_is_submitted(airflow, options, message):
    with pytest.raises(BadInput, match=message):
        submit(*options.split())
    assert not airflow.runs


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ("inactive", "Its family-friendly score of 0.000 is below the minimum"),
        ("torndown", "Torn down by hand."),
    ],
)
def test_a_green_run_does_not_pass_for_a_model_that_no_longer_serves(
    airflow, record, tmp_path, status, reason
):
    airflow.record = changed(record, status=status, status_reason=reason)
    with pytest.raises(ModelyardError, match=f"does not serve: it is {status}. {reason}") as caught:
        submit("--min-throughput", "1", "--summary", "summary.md")
    assert not isinstance(caught.value, BadInput)
    assert (tmp_path / "summary.md").read_text().startswith(f"### ❌ `{airflow.id}` failed\n")


def test_a_serving_model_whose_run_airflow_has_deleted_passes(airflow):
    airflow.outcome = None
    assert submit("--wait", "--idempotency-key", "k").exit_code == 0


def test_each_repeat_takes_its_key_to_intake(airflow):
    assert [submit("--idempotency-key", key).stdout for key in "kkx"] == [f"{airflow.id}\n"] * 3
    submit()
    first, again, other, without = map(ids.idempotency_key_of, airflow.runs)
    assert (first == again != other, without) == (True, None)


def test_a_refused_submission_does_not_use_up_its_key(airflow):
    airflow.rejection = "The repo is gated."
    with pytest.raises(BadInput, match="gated"):
        submit("--idempotency-key", "k")
    airflow.rejection = None
    assert [submit("--idempotency-key", "k").exit_code for _ in range(2)] == [0, 0]


def test_the_wait_outlasts_a_restart_and_an_expired_token(airflow):
    airflow.faults = [httpx.ConnectError("refused"), 502, httpx.Response(404, text="no backend"), 401]
    done = submit("--wait")
    assert (done.exit_code, airflow.faults, airflow.logins) == (0, [], 2)
    assert done.stderr.count("Airflow does not answer") == 1


def test_a_token_alone_works_until_it_expires(airflow, monkeypatch):
    monkeypatch.delenv("MODELYARD_AIRFLOW_PASSWORD")
    monkeypatch.setenv("MODELYARD_AIRFLOW_TOKEN", "token\n")
    assert (submit("--wait").exit_code, airflow.logins) == (0, 0)
    airflow.faults = [401]
    with pytest.raises(BadInput, match="so that it is renewed"):
        submit("--wait")
