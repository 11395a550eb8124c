import pytest
from huggingface_hub import constants

from tests.support.hub import running_hub
from tests.support.models import tiny_model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub with the three-shard model `acme/tiny`, and an empty cache, for this process and its children."""
    with running_hub({"acme/tiny": tiny_model(tmp_path / "published", shards=3)}, token="secret") as server:
        cache = str(tmp_path / "hub-cache")
        for name, value in (server.environment | {"HF_HUB_CACHE": cache}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("quantizer.stores.hub.RETRIES", {"max_retries": 3, "base_wait_time": 0})
        yield server


@pytest.fixture
def s3_url(minio, monkeypatch):
    """An empty bucket, with the environment pointing at it."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{minio.new_bucket()}"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.servers)])
def place(request, tmp_path):
    """Somewhere to store things, of each kind in turn."""
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "place")
