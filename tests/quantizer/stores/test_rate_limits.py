from email.utils import formatdate
from types import SimpleNamespace

import pytest

from quantizer.errors import QuantizerError
from quantizer.stores.hub import HubRepo

NOW = 1_800_000_000


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("quantizer.stores.hub.time", SimpleNamespace(sleep=waits.append, time=lambda: NOW))
    return waits


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=280'}, 281),
        ({"RateLimit": '"api";r=3;t=280'}, 281),
        ({"Retry-After": "280"}, 281),
        ({"Retry-After": formatdate(NOW + 280, usegmt=True)}, 281),
        ({}, 30),
    ],
)
def test_a_rate_limit_is_waited_out_as_the_hub_says(headers, seconds, hub, waits):
    hub.rate_limits, hub.rate_limit_headers = 11, headers
    repo = HubRepo("acme/tiny")
    hub.rate_limits = 11

    assert repo.read("config.json") == (hub.repos["acme/tiny"] / "config.json").read_bytes()
    assert waits == [seconds] * 22


@pytest.mark.parametrize(("headers", "waited"), [({}, 360), ({"Retry-After": "86400"}, 0)])
def test_a_limit_that_does_not_end_is_named(headers, waited, hub, waits):
    hub.rate_limits, hub.rate_limit_headers = 99, headers

    with pytest.raises(QuantizerError, match=r"still limits our requests .* HF_TOKEN"):
        HubRepo("acme/tiny")
    assert sum(waits) == waited
