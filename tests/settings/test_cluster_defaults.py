"""What a cluster gets from the defaults and from the examples that people copy."""

import pytest
from botocore.exceptions import ParamValidationError
from botocore.handlers import validate_bucket_name

from modelyard.settings.schema import Settings, load_settings
from tests.shipping.installed import ROOT

EXAMPLES = [ROOT / "astro/modelyard.toml", *sorted((ROOT / "examples/settings").glob("*.toml"))]


@pytest.mark.parametrize(
    ("given", "in_pod"),
    [
        ({}, False),
        ({"external_url": True}, True),
        ({"external_url": "false"}, False),
        ({"external_url": True, "profile_in_pod": False}, False),
        ({"profile_in_pod": True}, True),
    ],
)
def test_workers_outside_the_cluster_profile_from_a_pod_unless_told_otherwise(given, in_pod):
    assert Settings(kubernetes=given).kubernetes.profile_in_pod is in_pod


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_unedited_example_names_no_bucket_that_a_stranger_could_own(example, monkeypatch):
    monkeypatch.setenv("MODELYARD_SETTINGS", str(example))
    bucket = load_settings().artifacts_url.split("/")[2]
    with pytest.raises(ParamValidationError):
        validate_bucket_name({"Bucket": bucket})
