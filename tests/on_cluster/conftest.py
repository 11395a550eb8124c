"""One cluster, object store and Hub for the whole run. `run`, beside this file, provides the cluster."""

import os
import secrets

import pytest
from kubernetes import config

from modelyard.platforms.kubernetes.kserve import KServe
from modelyard.platforms.kubernetes.templates import overlay
from modelyard.platforms.pools import BUILT_IN
from modelyard.settings.schema import Settings
from tests.on_cluster.harness import real_model
from tests.on_cluster.harness.admin import Cluster
from tests.on_cluster.harness.controller import running_controller
from tests.on_cluster.harness.ingress import running_ingress
from tests.on_cluster.harness.installation import running_installation
from tests.platforms.kubernetes.builders import OWNER
from tests.support.hub import running_hub
from tests.support.installations import SHORT, tiny_classifier
from tests.support.servers import running_minio

RANKER = "tests/ranker"
AWKWARD_TEXT = "{{ x }} {% $(HF_TOKEN) "


@pytest.fixture(scope="session")
def cluster():
    names = [f"MODELYARD_TEST_{name}" for name in ("KUBECONFIG", "HOST", "IMAGE")]
    if not all(map(os.environ.get, names)):
        pytest.exit(
            "These tests change the cluster that they run on. Start them with `make test-cluster`.", 2
        )
    cluster = Cluster(*(os.environ[name] for name in names))
    cluster.install()
    yield cluster
    cluster.uninstall()


@pytest.fixture(scope="session")
def controller(cluster):
    with running_ingress() as ingress, running_controller(cluster.client, ingress) as controller:
        yield controller


@pytest.fixture(scope="session")
def ingress(controller):
    return controller.ingress


@pytest.fixture(scope="session")
def minio(cluster):
    """Where pods can reach it, with its keys in the secret that they read."""
    with running_minio(cluster.host) as minio:
        cluster.add_secret("modelyard-s3", minio.environment | {"S3_ENDPOINT": minio.url})
        yield minio


@pytest.fixture(scope="session")
def hub(cluster):
    canary = f"hf_{secrets.token_hex(17)}"
    cluster.add_secret("modelyard-hub", {"HF_TOKEN": canary})
    with running_hub({}, cluster.host, canary) as hub:
        yield hub


@pytest.fixture(scope="session")
def cluster_settings(cluster, minio, hub, ingress):
    """What an operator of this cluster would write in modelyard.toml."""
    short = {"cpus": 2, "airflow_slots": 4, "sweep": {"batches": [1, 2], "samples": 4}}
    return {
        "platform": "kubernetes",
        "artifacts_url": "s3://modelyard/artifacts",
        "default_targets": ["cpu"],
        "retry_delay_seconds": 1,
        "reaper_schedule": "",
        "reprofile": {"schedule": ""},
        "lifecycle": {"schedule": ""},
        "family_friendly": {"classifier": "tests/classifier", "unsafe_labels": ["unsafe"], "samples": 4},
        "pools": {"cpu": short},
        "kubernetes": {
            "image_registry": "localhost",
            "pod_template": cluster.pod_template(hub.environment),
            "external_url": True,
            "auth_conn_id": "ingress",
            "profile_in_pod": False,
        },
    }


@pytest.fixture(scope="session")
def settings(cluster_settings):
    return Settings.model_validate(cluster_settings)


@pytest.fixture(scope="session")
def client(cluster):
    """With the shipped role's rights and no others."""
    return config.new_client_from_config_dict(cluster.airflows_kubeconfig(), persist_config=False)


@pytest.fixture
def serving(client, settings, ingress):
    serving = KServe(client, settings, OWNER.installation, {"Authorization": f"Bearer {ingress.token}"})
    yield serving
    for service in serving.list():
        serving.delete(service.name)


@pytest.fixture(scope="session")
def installation(tmp_path_factory, cluster_settings, cluster, minio, postgres, hub, ingress):
    root = tmp_path_factory.mktemp("installation")
    hub.repos["tests/classifier"] = tiny_classifier(root / "models/classifier")
    hub.repos[RANKER] = tiny_classifier(root / "models/ranker", labels=["reward"])
    hub.gated |= {"tests/classifier", RANKER}
    servers = {"minio": minio, "postgres": postgres, "hub": hub, "ingress": ingress}
    spare = BUILT_IN["cpu"] | cluster_settings["pools"]["cpu"] | {"gpu_resource": "", "s0_scheme": "fp8"}
    settings = overlay(cluster_settings, {"database_url": postgres.new_database(), "pools": {"spare": spare}})
    with running_installation(
        root, settings, kubeconfig=cluster.airflows_kubeconfig(), **servers
    ) as installation:
        yield installation


@pytest.fixture(scope="session")
def deployed(installation, hub):
    """The real model, from a gated repo, once its run has ended."""
    hub.repos[real_model.REPO] = real_model.folder()
    hub.gated.add(real_model.REPO)
    submission = installation.submit(
        {
            "model_repo": real_model.REPO,
            "reward_model": RANKER,
            "formatter": {"memory_template": AWKWARD_TEXT + "{memory}\n"},
            "generation_params": SHORT,
        }
    )
    assert submission.outcome() == "success", submission.errors()
    return submission
