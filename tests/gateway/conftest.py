import pytest
from fastapi.testclient import TestClient

from modelyard.gateway.app import create_app
from tests.support.deployed import deployed
from tests.support.installations import quick_installation
from tests.support.scripted import saying, scripted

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
