"""An installation of its own, which reaches every server through a link that can be cut."""

import contextlib
import dataclasses
import random

import pytest

from modelyard.platforms.kubernetes.templates import overlay
from modelyard.platforms.pools import BUILT_IN
from quantizer.stores.s3 import S3Store
from tests.on_cluster.faults.links import link_to
from tests.on_cluster.faults.testbed import BUCKET, Testbed
from tests.on_cluster.harness.installation import running_installation
from tests.support.installations import tiny_classifier
from tests.support.models import tiny_model

HELD = 900  # Seconds for which a held request may wait.
SETTINGS = {
    "retry_delay_seconds": 3,
    "paused_grace_minutes": 0,
    "abandon_after_hours": 1e-6,
    "quality": {"check": False},
    "family_friendly": {"samples": 8, "concurrency": 1},
    "pools": {
        "cpu": {
            "cpus": 1,
            "airflow_slots": 8,
            "stress": {"timeout_seconds": HELD, "max_mean_seconds": HELD},
            "sweep": {"samples": 2, "request_timeout": HELD, "max_seconds": HELD},
        }
    },
}
AIRFLOW = {
    "AIRFLOW__CORE__PARALLELISM": "16",
    # Airflow takes five minutes to notice that a task or a component is lost.
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "45",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "15",
}


def pytest_addoption(parser):
    parser.addoption("--seed", default="0", help="decides where in a stage a fault strikes, and for how long")


@pytest.fixture
def seeded(request):
    return random.Random(f"{request.config.getoption('--seed')} {request.node.name}")


@pytest.fixture(scope="session")
def testbed(tmp_path_factory, cluster_settings, cluster, minio, postgres, hub, ingress, controller):
    root, database = tmp_path_factory.mktemp("faults"), postgres.new_database()
    hub.repos["tests/classifier"] = tiny_classifier(root / "models/classifier")
    tiny_model(root / "models/tiny")
    minio.client().create_bucket(Bucket=BUCKET)
    kubeconfig = cluster.airflows_kubeconfig()
    api = kubeconfig["clusters"][0]["cluster"]
    with contextlib.ExitStack() as stack:
        servers = {"hub": hub.url, "s3": minio.url, "database": database, "kubernetes": api["server"]}
        links = {name: stack.enter_context(link_to(url)) for name, url in servers.items()}
        api["server"] = links["kubernetes"].url
        far_hub = dataclasses.replace(hub, url=links["hub"].url)
        far_minio = dataclasses.replace(minio, url=links["s3"].url)
        cluster.add_secret("modelyard-s3", far_minio.environment | {"S3_ENDPOINT": far_minio.url})
        settings = overlay(cluster_settings, SETTINGS) | {"database_url": links["database"].url}
        spare = {"gpu_resource": "", "s0_scheme": "fp8"}
        settings["pools"] = settings["pools"] | {"spare": BUILT_IN["cpu"] | settings["pools"]["cpu"] | spare}
        settings["kubernetes"] = settings["kubernetes"] | {
            "pod_template": cluster.pod_template(far_hub.environment)
        }
        reached = {"kubeconfig": kubeconfig, "minio": far_minio, "hub": far_hub, "ingress": ingress}
        installation = stack.enter_context(
            running_installation(root, settings, postgres=postgres, variables=AIRFLOW, **reached)
        )
        yield Testbed(installation, cluster, controller, ingress, hub, minio.client(), database, links)


@pytest.fixture(autouse=True)
def emptied(testbed):
    """Every trial starts from an empty cluster and bucket, whatever the one before it left."""
    yield
    testbed.airflows("UPDATE dag_run SET state = 'failed' WHERE state IN ('queued', 'running') RETURNING 1")
    testbed.ours("UPDATE service_uses SET ended_at = now() WHERE ended_at IS NULL RETURNING 1")
    testbed.ours(
        "WITH gone AS (UPDATE submissions SET status = 'torndown', shared_service = NULL"
        " WHERE status != 'torndown' RETURNING submission_id)"
        " INSERT INTO status_history (submission_id, status, reason, at)"
        " SELECT submission_id, 'torndown', 'Its trial is over.', now() FROM gone RETURNING 1"
    )
    testbed.ours("UPDATE artifact_references SET released_at = now() RETURNING 1")
    testbed.ours("DELETE FROM stages WHERE state = 'running' RETURNING 1")
    testbed.ours("DELETE FROM names RETURNING 1")
    testbed.cluster.kubectl("delete", "isvc,pods", "--all", "--grace-period=1", "--wait=false")
    S3Store(BUCKET, "", testbed.s3).delete_all()
    testbed.served.clear()
