import pytest

from modelyard.connections import Connections
from modelyard.errors import BadInput
from modelyard.platforms.kubernetes.platform import KubernetesPlatform
from modelyard.settings.schema import Settings


def check(artifacts_url):
    settings = Settings(
        platform="kubernetes", artifacts_url=artifacts_url, kubernetes={"image_registry": "ours"}
    )
    KubernetesPlatform(settings, Connections(settings), lambda: "ours").check_settings(["l40s"])


@pytest.mark.parametrize("prefix", ["team#1", "models?v=2", "us$$"])
def test_a_prefix_that_kserve_would_read_as_another_is_refused(prefix):
    check("s3://bucket/team 1/$5")

    with pytest.raises(BadInput, match="KServe cannot download from s3://bucket/"):
        check(f"s3://bucket/{prefix}")
