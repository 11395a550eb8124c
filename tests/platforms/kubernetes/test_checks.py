from types import SimpleNamespace

import pytest

from modelyard.platforms.kubernetes.checks import check_accounts
from modelyard.platforms.kubernetes.settings import KubernetesSettings

KEYS = {"AWS_ACCESS_KEY_ID": "aWQ="}


@pytest.mark.parametrize(
    ("listed", "secret", "status", "said"),
    [
        (True, KEYS, "ok", "exist"),
        (False, None, "ok", "exist"),
        (True, None, "failed", "lists the secret modelyard-s3, which does not exist"),
        (False, KEYS, "warning", "does not list the secret"),
        (True, KEYS | {"AWS_ENDPOINT_URL": "dXJs"}, "failed", "S3_ENDPOINT differ"),
    ],
)
def test_kserve_must_find_the_keys_that_the_quantizer_uses(listed, secret, status, said):
    cluster = SimpleNamespace(
        may=lambda *_: True,
        account=lambda name: {"metadata": {"name": name}, "secrets": [{"name": "modelyard-s3"}] * listed},
        secret=lambda _: secret,
    )
    found = check_accounts(cluster, KubernetesSettings())
    assert found.status == status
    assert said in found.detail
