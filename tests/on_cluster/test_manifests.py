import json

import httpx
import pytest
import yaml

from modelyard.platforms.interface import Owner, QuantizeJob
from modelyard.platforms.kubernetes.jobs import quantize_pod
from modelyard.platforms.kubernetes.templates import overlay
from modelyard.settings.schema import Settings
from tests.on_cluster.harness.admin import MANIFESTS, NAMESPACE

DRY_RUN = ("--dry-run=server", "--validate=strict")


@pytest.mark.parametrize("path", sorted(MANIFESTS.iterdir()), ids=lambda path: path.name)
def test_the_server_takes_a_shipped_manifest_strictly(cluster, path):
    answer = cluster.kubectl("apply", "--server-side", "--force-conflicts", *DRY_RUN, "-f", str(path))
    assert answer.count("(server dry run)") == len(list(yaml.safe_load_all(path.read_text())))


@pytest.fixture
def shipped_namespace(cluster):
    """The other tests' pods need more than it allows."""
    cluster.apply((MANIFESTS / "namespace.yaml").read_text())
    yield
    cluster.kubectl(
        "label", "namespace", NAMESPACE, "--overwrite", "pod-security.kubernetes.io/enforce=privileged"
    )


@pytest.mark.usefixtures("shipped_namespace")
def test_the_shipped_namespace_admits_our_pods_and_refuses_a_privileged_one(cluster):
    settings = Settings(kubernetes={"image_registry": "ours"})
    job = quantize_pod(settings, QuantizeJob(Owner("a", "b"), "a100", ["a/b", "s3://a/b"], 1))
    gateway = next(yaml.safe_load_all((MANIFESTS / "gateway.yaml").read_text()))["spec"]["template"]

    def admit(spec):
        cluster.kubectl("create", *DRY_RUN, "-f", "-", given=json.dumps(job | {"spec": spec}))

    admit(job["spec"])
    admit(gateway["spec"])
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        admit(job["spec"] | {"hostNetwork": True})


def test_the_gateways_deployment_becomes_ready_and_asks_for_a_key(cluster):
    key = "a-key-of-sixteen-letters"
    cluster.add_secret("modelyard-gateway", {"MODELYARD_GATEWAY_KEYS": key})
    cluster.add_secret("modelyard-database", {"MODELYARD_DATABASE_URL": "sqlite:////tmp/modelyard.db"})
    cluster.kubectl(
        "create", "configmap", "modelyard-settings", '--from-literal=modelyard.toml=platform="kubernetes"'
    )
    template = cluster.pod_template({})
    template["spec"]["containers"][0] |= {"name": "gateway", "image": cluster.image}
    deployment = next(yaml.safe_load_all((MANIFESTS / "gateway.yaml").read_text()))
    cluster.apply(overlay(deployment, {"spec": {"replicas": 1, "template": template}}))
    try:
        cluster.kubectl("rollout", "status", "deployment/modelyard-gateway", "--timeout=90s")
        [pod] = cluster.list("pods", "app.kubernetes.io/name=modelyard-gateway")
        url = f"http://{pod['status']['podIP']}:8800/v1/models"
        assert httpx.get(url).status_code == 401
        assert httpx.get(url, headers={"Authorization": f"Bearer {key}"}).json()["data"] == []
    finally:
        cluster.kubectl("delete", "deployment", "modelyard-gateway", "--cascade=foreground")
