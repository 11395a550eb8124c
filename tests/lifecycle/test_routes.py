"""The routes, and what the runs that they start would do."""

from dataclasses import dataclass, field

import pytest
from fastapi.testclient import TestClient

from modelyard.errors import ModelyardError
from modelyard.lifecycle import operations, stopping
from modelyard.lifecycle.requests import Action
from modelyard.submissions.status import WrongStatus
from modelyard.web.app import create_app
from tests.support.installations import submitted


@dataclass
class RecordedRuns:
    requests: list = field(default_factory=list)
    paused: bool = False
    broken: bool = False

    def require(self, dag_id):
        if self.paused:
            raise WrongStatus(f"{dag_id} is paused.")

    def is_paused(self, dag_id):
        return self.paused

    def under_way(self, request):
        return next((each.run for each in self.requests if each.work == request.work), None)

    def knows(self, run):
        return run in [each.run for each in self.requests]

    def start(self, request):
        if self.broken:
            raise ModelyardError("Airflow did not start it.")
        self.requests.append(request)


@pytest.fixture
def runs():
    return RecordedRuns()


@pytest.fixture
def http(scenario, runs):
    return TestClient(create_app(lambda: None, lambda: scenario.installation, runs))


def post(http, submission_id, action, **body):
    return http.post(f"/api/submissions/{submission_id}/{action}", json=body or None)


def test_each_request_changes_the_record_at_once_and_a_repeat_starts_nothing(http, runs, scenario):
    model = scenario.deployed()
    for action, body, status, starts_a_run in [
        ("protect", {}, "protected", False),
        ("protect", {"reason": "A demo.", "until": "2999-01-01T02:00+02:00"}, "protected", False),
        ("add-target", {"target": "l40s"}, "protected", True),
        ("unprotect", {}, "deployed", False),
        ("deactivate", {}, "inactive", True),
        ("redeploy", {}, "pending", True),
        ("cancel", {}, "failed", True),
        ("teardown", {}, "torndown", True),
    ]:
        started = len(runs.requests)
        first, again = (post(http, model, action, **body).json() for _ in range(2))
        assert (first["status"], first["changed"], again["changed"]) == (status, True, False)
        assert first["status_history"] == again["status_history"]
        assert [request.conf["action"] for request in runs.requests[started:]] == [action] * starts_a_run
        assert first["run"] == (vars(runs.requests[-1].run) if starts_a_run else None)


@pytest.mark.parametrize("action", ["redeploy", "resubmit"])
def test_a_repeat_names_the_first_run_until_the_model_is_deployed(http, runs, scenario, action):
    model = scenario.deployed()
    stopping.deactivate(scenario.installation, model, "Stopped.")
    first, again = (post(http, model, action).json() for _ in range(2))
    assert again["run"] == first["run"] == vars(runs.requests[0].run)

    scenario.deploy(first["submission_id"])
    assert post(http, model, action).json()["run"] is None
    assert len(runs.requests) == 1


def test_a_repeat_names_no_run_that_this_airflow_does_not_have(http, scenario):
    model = scenario.deployed()
    stopping.deactivate(scenario.installation, model, "Stopped.")
    operations.request(scenario.installation, Action.REDEPLOY, model)
    assert post(http, model, "redeploy").json()["run"] is None


def test_resubmitting_gives_one_new_version_of_the_same(http, runs, scenario):
    model = scenario.deployed(
        model_name="{{ x }}", formatter="chatml", quantization="q4", targets=["l40s", "cpu"]
    )
    post(http, model, "teardown")
    first, again = (post(http, model, "resubmit").json() for _ in range(2))
    assert (first["submission_id"], first["status"]) == (again["submission_id"], "pending")
    assert first["submission_id"] == "models-tiny_v2"
    for name in ("model_name", "revision", "formatter", "generation_params", "quantization", "targets"):
        assert first[name] == scenario.record(model)[name]
    assert [request.run.dag_id for request in runs.requests[1:]] == ["modelyard_submit"]


def test_a_request_that_airflow_cannot_follow_leaves_nothing_pending(http, runs, scenario):
    model = scenario.deployed()
    runs.paused = True
    assert (post(http, model, "deactivate").status_code, scenario.statuses(model)) == (409, ["deployed"])
    stopping.deactivate(scenario.installation, model, "Stopped.")
    runs.paused, runs.broken = False, True
    assert (post(http, model, "redeploy").status_code, scenario.statuses(model)) == (503, ["failed"])


@pytest.mark.parametrize(
    ("action", "body", "status", "cause"),
    [
        ("protect", {}, 409, "Wait until it is deployed"),
        ("protect", {"reason": "a\0b"}, 422, "reason"),
        ("protect", {"untill": "2999-01-01"}, 422, "Did you mean 'until'"),
        ("teardown", {}, 409, "or cancel it"),
        ("add-target", {"target": "l40s"}, 409, "is pending"),
    ],
)
def test_a_refusal_says_what_to_do(http, scenario, action, body, status, cause):
    response = post(http, submitted(scenario.installation), action, **body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_names_and_tests_protect_and_release_their_models(http, runs, scenario):
    first, second = scenario.deployed(), scenario.deployed()
    test = {"name": "t", "submissions": [first, second], "hours": 1, "deactivate": [second]}
    assert http.post("/api/ab-tests", json=test).json()["state"] == "running"
    for each in (first, second):
        assert http.put("/api/names/prod", json={"submission_id": each}).json()["changed"]
    assert http.post("/api/names/prod/rollback").json()["submission_id"] == first
    post(http, second, "unprotect")
    ends = [http.post("/api/ab-tests/t/end").json() for _ in range(2)]

    assert [(end["changed"], end["deactivated"]) for end in ends] == [(True, [second]), (False, [])]
    assert [(request.conf["action"], request.conf["submission_id"]) for request in runs.requests] == [
        ("deactivate", second)
    ]
    assert http.get("/api/ab-tests").json()["ab_tests"][0].items() >= test.items()
    assert http.delete("/api/names/prod").json()["changed"]
    assert http.get("/api/names").json() == {"names": [], "total": 0}
    assert scenario.statuses(first, second) == ["protected", "inactive"]


def test_names_and_tests_come_in_pages_or_one_by_one(http, scenario):
    def page(path):
        body = http.get(f"/api/{path}").json()
        total, (rows,) = body.pop("total"), body.values()
        return "".join(each["name"] for each in rows), total

    models = [scenario.deployed(), scenario.deployed()]
    for name in "bca":
        http.put(f"/api/names/{name}", json={"submission_id": models[0]})
        http.post("/api/ab-tests", json={"name": name, "submissions": models, "hours": 1})
    http.post("/api/ab-tests/c/end")
    assert [page(f"names?limit=2&offset={offset}") for offset in (0, 2)] == [("ab", 3), ("c", 3)]
    assert [page(f"ab-tests?limit=2&offset={offset}") for offset in (0, 2)] == [("ac", 3), ("b", 3)]
    assert page("ab-tests?state=running") == ("ab", 2)
    assert http.get("/api/names/b").json()["submission_id"] == models[0]
    assert http.get("/api/ab-tests/c").json()["state"] == "ended"


@pytest.mark.parametrize(
    "call",
    [
        *("GET names/x", "GET names/x_v1", "GET names/x%00", "POST names/x/rollback"),
        *("GET ab-tests/x", "GET ab-tests/x_v1", "GET ab-tests/x%00", "POST ab-tests/x/end"),
    ],
)
def test_an_unknown_name_or_test_is_a_404(http, call):
    method, path = call.split()
    answer = http.request(method, f"/api/{path}")
    assert (answer.status_code, "'x" in answer.json()["detail"]) == (404, True)
