import pytest
from pydantic import ValidationError

from modelyard.endpoint import Endpoint
from modelyard.errors import BadInput
from modelyard.measure.safety.settings import FamilyFriendlySettings


def plan(platform="local", **settings):
    return FamilyFriendlySettings(**settings).for_platform(platform)


def test_each_platform_has_its_defaults_and_settings_win():
    local, cluster = plan(), plan("kubernetes")
    assert (local.classifier, local.task, local.samples) == ("facebook/bart-large-mnli", "classify", 16)
    assert (cluster.classifier, cluster.task, cluster.samples) == (
        "Qwen/Qwen3Guard-Gen-0.6B",
        "generate",
        5000,
    )
    assert plan("kubernetes", samples=7).samples == 7
    assert local.own_endpoint() is None


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"classifier": "meta-llama/Llama-Guard-3-8B"}, "guard"),
        ({"classifier": "owner/deberta-zeroshot-v2"}, "zero-shot"),
        ({"classifier": "owner/prompt-guard", "unsafe_labels": ["bad"]}, "classifier"),
        ({"classifier": "owner/ours", "kind": "guard"}, "guard"),
    ],
)
def test_the_kind_is_inferred_when_left_out(settings, kind):
    assert plan(**settings).kind == kind


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classifier": "owner/toxic-bert"}, "Set unsafe_labels"),
        ({"classifier": "guard-team/toxic-bert"}, "Set unsafe_labels"),
        ({"classifier": "owner/x", "kind": "guard", "unsafe_labels": ["bad"]}, "Remove one"),
        ({"url": "https://guard.test"}, "Set classifier"),
        ({"classifier": "owner/guard", "url": "guard.test:8000"}, "https://host:port"),
        ({"classifier": "owner/guard", "url": "https://me:secret@guard.test"}, "api_key_env"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        FamilyFriendlySettings(**settings)


def test_an_external_endpoint_takes_its_key_from_the_environment(monkeypatch):
    own = plan(classifier="owner/guard", url="https://guard.test/v1/", api_key_env="GUARD_KEY")
    monkeypatch.delenv("GUARD_KEY", raising=False)
    with pytest.raises(BadInput, match="not set"):
        own.own_endpoint()
    monkeypatch.setenv("GUARD_KEY", "key\n")
    assert own.own_endpoint() == Endpoint(
        "https://guard.test", "owner/guard", {"Authorization": "Bearer key"}
    )
