import subprocess
import time

import httpx
import psutil
import pytest

from modelyard.errors import BadInput
from modelyard.platforms.interface import Owner, QuantizeJob, Role, ServiceSpec, State
from tests.support.installations import quick_installation
from tests.support.models import tiny_model

SECRETS = ("MODELYARD_GATEWAY_KEYS", "AIRFLOW__API_AUTH__JWT_SECRET", "AIRFLOW_CONN_AWS_DEFAULT", "JUDGE_KEY")
CREDENTIALS = ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def platform(tmp_path, monkeypatch):
    platform = quick_installation(tmp_path, service_token="open-sesame").platform
    for name in (*SECRETS, *CREDENTIALS):
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return platform


@pytest.fixture
def children(monkeypatch):
    """The process id and environment of each child that is started."""
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append((self.pid, options["env"]))

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return started


def test_an_engine_requires_the_token_and_inherits_no_secret(platform, children, tmp_path):
    spec = ServiceSpec("tiny", Role.LIVE, Owner("here"), "cpu", str(tiny_model(tmp_path / "m")), 64, 1, 1, 0)
    platform.services.create(spec)
    try:
        while (status := platform.services.status("tiny")).state == State.STARTING:
            time.sleep(0.05)
        engine = psutil.Process(children[0][0])
        assert "secret" not in engine.environ().values()
        assert "open-sesame" not in " ".join(engine.cmdline())
        with httpx.Client(base_url=status.endpoint.url, trust_env=False) as client:
            assert client.get("/v1/models").status_code == 401
            assert client.get("/v1/models", headers=status.endpoint.headers).status_code == 200

        platform.services.create(spec)
        assert len(children) == 1
        quick_installation(tmp_path, service_token="another").platform.services.create(spec)
        assert children[1][1]["MODELYARD_SERVICE_TOKEN"] == "another"
    finally:
        platform.services.delete("tiny")


@pytest.mark.parametrize(("source", "passed"), [("owner/model", CREDENTIALS[:1]), ("s3://a/b", CREDENTIALS)])
def test_the_quantizer_gets_only_the_credentials_that_it_needs(platform, children, source, passed):
    with pytest.raises(BadInput):  # The unknown flag ends it before it reads anything.
        platform.jobs.run(QuantizeJob(Owner("here"), "cpu", [source, "--unknown"], 0), lambda: None)
    [(_, environment)] = children
    assert {name for name, value in environment.items() if value == "secret"} == set(passed)
    assert {"PATH", "no_proxy"} <= set(environment)
