import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from modelyard.cli.gateway import read_keys
from modelyard.cli.main import app
from modelyard.db.tables import gateway_keys, now
from modelyard.errors import BadInput
from modelyard.gateway import access
from modelyard.installation import Installation
from modelyard.traffic import counts
from tests.gateway.running import model_at, promote
from tests.support.servers import wait_for


@pytest.fixture
def keys(installation, monkeypatch):
    monkeypatch.setattr(Installation, "load", lambda: installation)
    return lambda *words: CliRunner().invoke(app, ["keys", *words], catch_exceptions=False).stdout.strip()


@pytest.fixture
def prod(installation, serve):
    promote(installation, model := model_at(installation, serve("Hello")))
    return model


def test_a_key_sees_and_calls_only_its_models_is_counted_and_can_be_revoked(installation, keys, prod, start):
    gateway = start(installation)
    key = keys("add", "Shop", "--model", "PROD")
    mine = {"Authorization": f"Bearer {key}"}

    usage = gateway.chat("prod", key).json()["usage"]
    assert [each["id"] for each in gateway.http.get("/v1/models", headers=mine).json()["data"]] == ["prod"]
    for refused in (
        gateway.chat(prod, key),
        gateway.http.get(f"/v1/models/{prod}", headers=mine),
        gateway.http.post(f"/api/submissions/{prod}/chat", json={}, headers=mine),
    ):
        assert (refused.status_code, "has no model" in refused.text) == (404, True)
    assert gateway.http.get("/metrics", headers=mine).status_code == 403

    [listed] = wait_for(
        lambda: [each for each in json.loads(keys("list", "--json")) if each["requests"]], "counts"
    )
    assert (listed["requests"], listed["input_tokens"], listed["output_tokens"]) == (
        1,
        usage["prompt_tokens"],
        1,
    )
    assert "shop may call prod. Requests: 1," in keys("list")
    with installation.database.read() as connection:
        assert key not in str(connection.execute(gateway_keys.select()).all()) + keys("list", "--json")

    assert "was revoked" in keys("revoke", "shop")
    assert gateway.chat("prod", key).status_code == 401
    assert "Nothing changed" in keys("revoke", "shop")
    renewed = keys("add", "shop", "--model", "prod")
    assert [gateway.chat("prod", each).status_code for each in (key, renewed)] == [401, 200]


def test_a_key_expires_and_one_for_metrics_cannot_chat(installation, keys, prod, start, monkeypatch):
    key = keys("add", "trial", "--model", "prod", "--expires", str((now() + timedelta(days=2)).date()))
    scraper = keys("add", "prometheus", "--metrics")
    gateway = start(installation)
    assert gateway.http.get("/metrics", headers={"Authorization": f"Bearer {scraper}"}).is_success
    assert [gateway.chat("prod", each).status_code for each in (key, scraper)] == [200, 404]
    monkeypatch.setattr(access, "now", lambda: now() + timedelta(days=2))
    expired = gateway.chat("prod", key)
    assert (expired.status_code, "expired at" in expired.text) == (401, True)


def test_a_rate_limit_holds_over_all_replicas(installation, keys, prod, start, monkeypatch):
    key, readings, read = (
        keys("add", "shop", "--model", "prod", "--requests-per-minute", "2"),
        [],
        counts.requests_by_key,
    )
    monkeypatch.setattr(
        counts, "requests_by_key", lambda *given: readings.append(found := read(*given)) or found
    )
    second = start(installation)
    wait_for(lambda: readings, "the first reading", every=0.01)
    first = start(installation)
    assert [first.chat("prod", key).status_code for _ in range(3)] == [200, 200, 429]
    wait_for(lambda: readings.count({"shop": 2}) > 10, "the counts to be shared", every=0.01)
    refused = second.chat("prod", key)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    assert 1 <= int(refused.headers["Retry-After"]) <= 30


def test_a_mistake_is_named(keys, prod):
    keys("add", "shop", "--model", f"prod, {prod}")
    for words, cause in [
        (["add", "shop", "--model", "prod"], "Revoke it first"),
        (["add", "app"], "could call nothing"),
        (["add", "app", "--model", "prdo"], "no promoted name"),
        (["add", "my app", "--model", "prod"], "letters, digits"),
        (["add", "app", "--model", "prod", "--expires", "2020-01-01"], "in the future"),
        (["add", "app", "--model", "prod", "--requests-per-minute", "0"], "requests_per_minute"),
        (["revoke", "app"], "no key named"),
    ]:
        with pytest.raises(BadInput, match=cause):
            keys(*words)


def test_with_stored_keys_the_environment_needs_none_but_no_short_one():
    assert read_keys("", "0.0.0.0", has_stored_keys=True) == []
    with pytest.raises(BadInput):
        read_keys("short", "0.0.0.0", has_stored_keys=True)
