import contextlib

import pytest
from fastapi.testclient import TestClient

from modelyard.gateway import counting, health
from modelyard.gateway.app import create_app
from tests.gateway.running import in_a_thread
from tests.support.deployed import deployed
from tests.support.installations import quick_installation
from tests.support.scripted import saying, scripted
from tests.support.streaming_server import streaming_server

PARAMS = {"max_input_tokens": 256, "max_output_tokens": 8, "best_of": 2}


@pytest.fixture
def installation(tmp_path):
    return quick_installation(tmp_path)


@pytest.fixture
def server():
    with scripted(saying(" Hello, 世界")) as running:
        yield running


@pytest.fixture
def model(installation, server):
    return deployed(installation, server.endpoint, generation_params=PARAMS, formatter="default")


@pytest.fixture
def http(installation):
    with TestClient(
        create_app(installation, ["old", "new"]), headers={"Authorization": "Bearer new"}
    ) as client:
        yield client


@pytest.fixture
def start():
    """Starts a gateway on a socket. Start it after the models are on record: each later change waits for it."""
    with contextlib.ExitStack() as running:
        yield lambda installation: running.enter_context(in_a_thread(installation))


@pytest.fixture
def serve():
    """Starts a model's server that says these pieces."""
    with contextlib.ExitStack() as running:
        yield lambda *pieces: running.enter_context(streaming_server(*pieces))


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(counting, "BATCH_SECONDS", 0.05)
    monkeypatch.setattr(health, "CHECK_SECONDS", 0.05)
