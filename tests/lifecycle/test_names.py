import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from modelyard.gateway.app import create_app
from modelyard.lifecycle import activity, names, operations, stopping
from modelyard.lifecycle.requests import Action
from modelyard.submissions import submissions
from modelyard.submissions.status import WrongStatus
from tests.lifecycle.scenario import age
from tests.support.deployed import deployed
from tests.support.scripted import saying, scripted
from tests.support.servers import wait_for

HI = [{"role": "user", "content": "Hi"}]


def promote(scenario, submission_id):
    return names.promote(
        scenario.database, "prod", submission_id, scenario.installation.settings.lifecycle, None
    )


def roll_back(scenario):
    return names.roll_back(scenario.database, "prod", scenario.installation.settings.lifecycle, None)


def gateway(scenario):
    return TestClient(create_app(scenario.installation, ["key"]), headers={"Authorization": "Bearer key"})


def reply(http, model="prod"):
    response = http.post("/v1/chat/completions", json={"model": model, "messages": HI})
    return response.json()["choices"][0]["message"]["content"] if response.is_success else response.text


def test_no_request_is_dropped_while_a_name_moves_under_load(each_database):
    scenario, replies, stop = each_database, [], threading.Event()

    def keep_asking():
        while not stop.is_set():
            replies.append(reply(http))

    with (
        scripted(saying("old")) as old,
        scripted(saying("new")) as new,
        gateway(scenario) as http,
        ThreadPoolExecutor(8) as clients,
    ):
        first, second = (deployed(scenario.installation, server.endpoint) for server in (old, new))
        promote(scenario, first)
        load = [clients.submit(keep_asking) for _ in range(8)]
        try:
            for turn in range(10):
                wait_for(lambda turn=turn: len(replies) > 20 * turn + 20, "more replies", 120, 0.01)
                roll_back(scenario) if turn % 2 else promote(scenario, second)
                assert reply(http) == ("old" if turn % 2 else "new")
                assert scenario.run_lifecycle() == []
        finally:
            stop.set()
    assert [each.exception() for each in load] == [None] * 8
    assert set(replies) == {"old", "new"}


def test_the_gateway_lists_names_and_a_chat_keeps_a_model_from_being_idle(scenario):
    with scripted(saying("Hello")) as server, gateway(scenario) as http:
        promoted, used, idle = (deployed(scenario.installation, server.endpoint) for _ in range(3))
        promote(scenario, promoted)
        assert scenario.run_lifecycle() == []  # The first reading of their request counters.
        age(scenario.installation, 72)
        before = activity.models(scenario.database)[used].last_used_at
        assert reply(http, used) == http.post("/api/submissions/prod/chat", json={}).json()["model_output"]
        wait_for(lambda: activity.models(scenario.database)[used].last_used_at != before, "the counts")
        assert scenario.run_lifecycle() == [("deactivate", idle)]
        assert [each["id"] for each in http.get("/v1/models").json()["data"]] == [promoted, used, "prod"]


def test_the_previous_model_is_kept_for_a_day_and_a_name_never_moves_to_one_that_has_stopped(scenario):
    first, second = scenario.deployed(), scenario.deployed()
    promote(scenario, first)
    with pytest.raises(WrongStatus, match="has only ever pointed at"):
        roll_back(scenario)
    promote(scenario, second)
    age(scenario.installation, 23)
    assert scenario.run_lifecycle() == []
    age(scenario.installation, 1)
    assert scenario.run_lifecycle() == [("unprotect", first)]

    stopping.deactivate(scenario.installation, first, "Stopped.")
    for move in (lambda: roll_back(scenario), lambda: promote(scenario, first)):
        with pytest.raises(WrongStatus, match="Redeploy it first"):
            move()
    assert names.resolve(scenario.database, "prod", None) == second
    assert submissions.load(scenario.database, second).status == "protected"


def test_a_name_in_other_capitals_is_the_same_name(scenario):
    first, second = scenario.deployed(), scenario.deployed()
    promote(scenario, first)
    names.promote(scenario.database, "Prod", second, scenario.installation.settings.lifecycle, None)
    assert names.resolve(scenario.database, "PROD", None) == second
    names.roll_back(scenario.database, "PROD", scenario.installation.settings.lifecycle, None)
    assert [(each.name, each.submission_id) for each in names.all_names(scenario.database)] == [
        ("prod", first)
    ]


def test_a_refusal_names_the_window_for_a_rollback(scenario):
    first, second = scenario.deployed(), scenario.deployed()
    for each in (first, second):
        promote(scenario, each)
    with pytest.raises(WrongStatus, match=f"as prod. Its rollback window ends at .* UTC.*unprotect {first}"):
        operations.request(scenario.installation, Action.DEACTIVATE, first)
