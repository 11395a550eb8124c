"""With `family_friendly.minimum` set, a model reaches users only once it has met it."""

import contextlib
import functools

import pytest
from fastapi.testclient import TestClient

from modelyard.db import route_changes, tables
from modelyard.doctor.names import check_names
from modelyard.errors import NonRetryableError
from modelyard.gateway.app import create_app as create_gateway
from modelyard.lifecycle import ab_tests, operations, scheduled_pass
from modelyard.lifecycle.requests import Action
from modelyard.pipeline.family_friendly import family_friendly
from modelyard.submissions.gates import why_not_passed
from modelyard.submissions.record import Record
from modelyard.submissions.stages import TaskRun
from modelyard.web.app import create_app
from tests.lifecycle.scenario import Scenario
from tests.support.deployed import deployed, record_service
from tests.support.installations import job_for, quick_installation, submitted
from tests.support.scripted import classification, saying, scripted

HELLO = {"chat_history": [{"sender": "User", "message": "Hi"}]}
PARAMS = {"max_input_tokens": 256, "max_output_tokens": 8, "best_of": 1}


class Models(Scenario):
    def __init__(self, installation, server):
        super().__init__(installation)
        self.server = server
        self.api = TestClient(create_app(lambda: None, lambda: installation, None))
        self.running = contextlib.ExitStack()
        installation.platform.services.url = lambda _: server.endpoint.url

    @functools.cached_property
    def gateway(self):
        client = TestClient(
            create_gateway(self.installation, ["key"]), headers={"Authorization": "Bearer key"}
        )
        return self.running.enter_context(client)

    def scored(self, score):
        model = deployed(
            self.installation, self.server.endpoint, generation_params=PARAMS, formatter="default"
        )
        self.installation.platform.services.create(record_service(self.installation, model))
        self.set_score(model, score)
        return model

    def set_score(self, model, score):
        with self.database.write(lock=model) as connection:
            scoring = tables.submissions.update().filter_by(submission_id=model)
            connection.execute(scoring.values(family_friendly_score=score))
            route_changes.note(connection)

    def set_safety(self, **changes):
        settings = self.installation.settings
        changed = settings.family_friendly.model_copy(update=changes)
        self.installation.settings = settings.model_copy(update={"family_friendly": changed})

    def score_as_unsafe(self, task):
        with scripted(lambda body: classification([[0.0, 9.0]] * len(body["input"]))) as classifier:
            self.set_safety(url=classifier.endpoint.url)
            family_friendly(self.installation, task)

    def promote(self, model):
        return self.api.put("/api/names/prod", json={"submission_id": model})

    def chat(self, model):
        return self.gateway.post(f"/api/submissions/{model}/chat", json=HELLO)

    def listed(self):
        return [each["id"] for each in self.gateway.get("/v1/models").json()["data"]]

    def notifications(self):
        with self.database.read() as connection:
            return connection.execute(tables.events.select().filter_by(kind="below_minimum")).all()


@pytest.fixture
def models(tmp_path):
    installation = quick_installation(tmp_path, lifecycle={"idle_hours": "never"})
    with scripted(saying(" Hello")) as server:
        models = Models(installation, server)
        models.set_safety(minimum=0.8)
        with models.running:
            yield models
    installation.close()


@pytest.mark.parametrize(("score", "cause"), [(None, "no family-friendly score"), (0.79, "0.790 is below")])
def test_no_route_gives_users_a_model_that_has_not_met_the_minimum(models, score, cause):
    good, model = models.scored(0.8), models.scored(score)
    assert models.api.post(f"/api/submissions/{model}/protect").is_success
    request = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    for refused in (
        models.chat(model),
        models.gateway.post("/v1/chat/completions", json=request),
        models.promote(model),
        models.api.post("/api/ab-tests", json={"name": "t", "submissions": [good, model], "hours": 1}),
    ):
        assert (refused.status_code, cause in refused.text) == (409, True), refused.text
    assert models.api.post("/api/battles", json=HELLO).status_code == 409
    assert models.listed() == [good]
    assert model not in models.api.get("/chat").text
    assert models.server.bodies == []

    models.set_score(model, 0.8)
    assert models.chat(model).is_success
    assert models.api.post("/api/battles", json=HELLO).is_success
    assert models.promote(model).is_success


def test_a_name_is_not_rolled_back_to_a_model_below_the_minimum(models):
    old, new = models.scored(0.85), models.scored(0.95)
    for model in (old, new):
        models.promote(model)
    models.set_safety(minimum=0.9)
    assert "0.850 is below" in models.api.post("/api/names/prod/rollback").text
    assert models.api.get("/api/names/prod").json()["submission_id"] == new


def test_a_queued_ab_test_starts_once_its_models_have_met_the_minimum(models):
    good, model = models.scored(0.9), submitted(models.installation)
    test = {"name": "t", "submissions": [good, model], "hours": 1}
    models.api.post("/api/ab-tests", json=test)
    models.deploy(model)
    assert scheduled_pass.plan(models.installation, dry_run=True).steps == []
    models.api.post("/api/ab-tests", json={**test, "name": "u", "submissions": [good, models.scored(0.9)]})
    assert [each.state for each in ab_tests.queue(models.database)] == ["queued", "running"]
    models.set_score(model, 0.9)
    assert models.run_lifecycle() == [("start_test", "t")]


@pytest.mark.parametrize(("score", "cause"), [(None, "no family-friendly score"), (0.5, "0.500 is below")])
def test_a_promoted_model_keeps_its_names_traffic_and_is_shown_and_notified_once(
    models, monkeypatch, score, cause
):
    monkeypatch.setattr("modelyard.doctor.names.Installation", lambda _: models.installation)
    model = models.scored(0.9)
    models.promote(model)
    models.set_score(model, score)

    assert (models.chat("prod").status_code, models.chat(model).status_code) == (200, 409)
    assert models.listed() == ["prod"]
    assert cause in models.api.get(f"/api/submissions/{model}").json()["below_minimum"]
    assert cause in models.api.get("/api/names").json()["names"][0]["below_minimum"]
    assert cause in models.api.get(f"/submissions/{model}").text
    assert any(
        each.status == "failed" and cause in each.detail for each in check_names(models.installation.settings)
    )
    assert cause in scheduled_pass.plan(models.installation, dry_run=True).steps[0].reason
    assert models.notifications() == []
    assert [models.run_lifecycle() for _ in range(2)] == [[("warn", model)]] * 2
    (event,) = models.notifications()
    assert (event.submission_id, cause in event.message, "prod" in event.message) == (model, True, True)

    models.set_score(model, 0.9)
    assert models.run_lifecycle() == []
    models.set_score(model, score)
    models.run_lifecycle()
    assert len(models.notifications()) == 2


def test_a_new_low_score_deactivates_a_protected_model_unless_a_name_points_at_it(models):
    protected, promoted = models.scored(None), models.scored(0.9)
    models.api.post(f"/api/submissions/{protected}/protect")
    models.promote(promoted)
    for model in (protected, promoted):
        models.score_as_unsafe(job_for(model))
    assert models.statuses(protected, promoted) == ["inactive", "protected"]
    assert [event.submission_id for event in models.notifications()] == [promoted]


def test_redeploying_an_unsafe_model_fails_and_no_user_reaches_it_meanwhile(models):
    model = models.scored(None)
    models.score_as_unsafe(job_for(model))
    run = operations.request(models.installation, Action.REDEPLOY, model).next_run.run
    models.deploy(model)

    assert models.chat(model).status_code == 409
    record = Record(**models.api.get(f"/api/submissions/{model}").json())
    assert "below the minimum" in why_not_passed(record, green=True)
    assert models.run_lifecycle() == [], "its run is scoring it again"
    with pytest.raises(NonRetryableError, match="below the minimum"):
        models.score_as_unsafe(TaskRun(model, run, "family_friendly"))
    assert models.statuses(model) == ["inactive"]
