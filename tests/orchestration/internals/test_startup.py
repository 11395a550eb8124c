import sys

import pytest
from airflow.sdk.execution_time.supervisor import ensure_secrets_backend_loaded

from modelyard import upgrade
from modelyard.orchestration.internals import preload, startup
from tests.support.installations import environment_for


class Job:
    """Airflow announces a job before the scheduler has set anything up."""


@pytest.fixture
def starting_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path)["MODELYARD_SETTINGS"])
    monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "")
    monkeypatch.setattr(sys, "argv", ["airflow", "scheduler"])
    monkeypatch.setattr(startup, "_create_missing_pools", lambda _: None)
    monkeypatch.setattr(preload, "preload", lambda *_, **__: None)


@pytest.mark.usefixtures("starting_scheduler")
def test_the_upgrade_and_the_caretaker_see_the_connections_in_airflows_database(monkeypatch):
    seen = []

    def look(*_):
        seen.append("MetastoreBackend" in {type(each).__name__ for each in ensure_secrets_backend_loaded()})

    monkeypatch.setattr(startup, "_start_caretaker", look)
    monkeypatch.setattr(upgrade, "upgrade", look)
    startup.on_starting(Job())
    assert seen == [True, True]
