import json

import pytest
from kubernetes.config import kube_config

from modelyard.connections import Connections
from modelyard.platforms.kubernetes.checks import check_cluster
from modelyard.settings.schema import Settings
from tests.support.installations import environment_for, modelyard


@pytest.fixture
def as_admin(cluster, cluster_settings, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", cluster.kubeconfig)

    def examine(**kubernetes):
        given = cluster_settings | {"kubernetes": cluster_settings["kubernetes"] | kubernetes}
        settings = Settings(**given)
        return {each.name: each for each in check_cluster(Connections(settings).kubernetes, settings)}

    return examine


def test_under_the_shipped_role_all_is_well_and_the_rest_is_skipped(
    cluster, cluster_settings, minio, hub, tmp_path
):
    (tmp_path / "kubeconfig").write_text(json.dumps(cluster.airflows_kubeconfig()))
    environment = environment_for(
        tmp_path, **cluster_settings | {"artifacts_url": f"s3://{minio.new_bucket()}"}
    )
    environment |= minio.environment | hub.environment | {"KUBECONFIG": str(tmp_path / "kubeconfig")}
    environment |= {"HF_HOME": str(tmp_path), "HF_TOKEN": "", "KUBERNETES_SERVICE_HOST": ""}

    checks = json.loads(modelyard("doctor", "--json", env=environment).stdout)["checks"]

    assert {check["name"]: check["status"] for check in checks if check["status"] != "ok"} == {
        "database": "warning",
        "accounts": "skipped",
        "pools": "skipped",
        "airflow": "skipped",
    }
    assert {"storage", "crd", "permissions", "admission"} <= {check["name"] for check in checks}
    assert "doctor" not in cluster.names("inferenceservices")


def test_an_administrator_sees_accounts_and_nodes(cluster, settings, as_admin):
    cluster.advertise(settings.pool("l40s"))
    try:
        found = as_admin()
    finally:
        cluster.advertise(None)
    assert found["accounts"].status == "ok"
    assert found["pool l40s"].detail == "1 of 1 nodes can take its pods, with 8 GPUs."
    assert "Nodes have nvidia.com/gpu.product=NVIDIA-L40S" in found["pool a100"].detail
    assert "has the taint nvidia.com/gpu" in found["pool cpu"].detail


def test_an_administrators_own_rights_do_not_hide_a_missing_role(as_admin):
    found = as_admin(namespace="default")
    assert "modelyard-airflow may not: create pods" in found["permissions"].detail
    assert "no service account modelyard-job" in found["accounts"].detail


def test_a_misspelt_pod_template_is_found_by_the_dry_run(as_admin):
    found = as_admin(pod_template={"spec": {"priorityClasName": "high"}})
    assert found["admission"].status == "failed"
    assert "priorityClasName" in found["admission"].detail
