from types import SimpleNamespace

import pytest

from modelyard.platforms.kubernetes.checks import check_accounts
from modelyard.platforms.kubernetes.settings import KubernetesSettings

KEYS = {"AWS_ACCESS_KEY_ID": "aWQ="}
ENDPOINT = {"AWS_ENDPOINT_URL": "dXJs", "S3_ENDPOINT": "dXJs"}


@pytest.mark.parametrize(
    ("listed", "secret", "status", "said"),
    [
        (True, KEYS, "ok", "exist"),
        (False, None, "ok", "exist"),
        (True, None, "failed", "lists the secret modelyard-s3, which does not exist"),
        (False, KEYS, "warning", "does not list the secret"),
        (True, KEYS | {"AWS_ENDPOINT_URL": "dXJs"}, "failed", "S3_ENDPOINT differ"),
        (True, KEYS | {"AWS_SESSION_TOKEN": "dA=="}, "failed", "without its AWS_SESSION_TOKEN"),
        (True, ENDPOINT, "warning", "ignores its S3_ENDPOINT"),
        (True, KEYS | ENDPOINT | {"AWS_SECRET_ACCESS_KEY": "aw=="}, "ok", "exist"),
        (True, KEYS | {"AWS_CA_BUNDLE": "L2Nh"}, "warning", "sets AWS_CA_BUNDLE"),
        (True, KEYS | {"AWS_CA_BUNDLE": "L2Nh", "AWS_CA_BUNDLE_CONFIGMAP": "Y2E="}, "ok", "exist"),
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
