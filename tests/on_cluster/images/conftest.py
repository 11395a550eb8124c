"""Modelyard as docs/kubernetes.md installs it, from the images that `build.py` made. No pod mounts the machine."""

import os
import secrets
import shlex
import subprocess

import psycopg
import pytest
import tomlkit

from modelyard.platforms.kubernetes.templates import overlay
from tests.on_cluster.conftest import RANKER
from tests.on_cluster.harness import real_model
from tests.on_cluster.harness.admin import MANIFESTS
from tests.on_cluster.harness.controller import running_controller
from tests.on_cluster.harness.ingress import running_ingress
from tests.on_cluster.harness.installation import Submitted
from tests.on_cluster.images import build
from tests.on_cluster.images.airflow_pod import running_airflow_pod
from tests.support.harness_tasks import write_tasks
from tests.support.installations import SHORT, tiny_classifier
from tests.support.servers import running_postgres
from tests.support.steps import REGISTRY

OFFLINE = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_OFFLINE": "1"}


@pytest.fixture(scope="session")
def cluster(cluster):
    """With our images, and the shipped namespace, which refuses a pod that has a hostPath."""
    for target in (*build.TARGETS, "storage-initializer"):
        command = [*shlex.split(os.environ["MODELYARD_TEST_IMPORT"]), build.archive(target)]
        subprocess.run(command, check=True)
    cluster.apply((MANIFESTS / "namespace.yaml").read_text())
    return cluster


@pytest.fixture(scope="session")
def controller(cluster):
    with (
        running_ingress() as ingress,
        running_controller(cluster.client, ingress, build.INITIALIZER) as controller,
    ):
        yield controller


@pytest.fixture(scope="session")
def cluster_settings(cluster_settings):
    main = {
        "name": "main",
        "env": [
            {"name": name, "value": value} for name, value in (OFFLINE | {"GOMP_SPINCOUNT": "0"}).items()
        ],
        # Several pods have to fit a small machine at once.
        "resources": {"requests": {"cpu": "50m", "memory": "16Mi", "ephemeral-storage": "1Mi"}},
    }
    kubernetes = {"image_registry": build.REGISTRY, "pod_template": {"spec": {"containers": [main]}}}
    return cluster_settings | {"kubernetes": kubernetes}


@pytest.fixture(scope="session")
def new_database(cluster):
    """Makes a database that pods can reach."""
    with running_postgres(also_on=cluster.host) as postgres:
        password = secrets.token_hex(12)
        with psycopg.connect(postgres.new_database()) as admin:
            admin.execute(f"ALTER ROLE postgres PASSWORD '{password}'")
        yield lambda: postgres.new_database().replace("@127.0.0.1", f":{password}@{cluster.host}")


@pytest.fixture(scope="session")
def every_kind_of_pod(cluster, tmp_path_factory):
    """Settings with which a submission also runs a profile, a step and the harness in pods."""
    folder = str(write_tasks(tmp_path_factory.mktemp("harness") / "tasks", "/tmp/cache"))
    cluster.kubectl("create", "configmap", "tasks", "--from-file", folder)
    spec = {
        "containers": [{"name": "main", "volumeMounts": [{"name": "tasks", "mountPath": folder}]}],
        "volumes": [{"name": "tasks", "configMap": {"name": "tasks"}}],
    }
    return {
        "evaluation": {"tasks": ["choice"], "task_folder": folder, "limit": 4},
        "steps": [REGISTRY | {"image": build.image_name("gateway"), "retries": 0}],
        "kubernetes": {"profile_in_pod": True, "pod_template": {"spec": spec}},
    }


@pytest.fixture(scope="session")
def airflow(cluster, cluster_settings, every_kind_of_pod, new_database, hub, tmp_path_factory):
    settings = tomlkit.dumps(overlay(cluster_settings, every_kind_of_pod))
    cluster.kubectl("create", "configmap", "modelyard-settings", f"--from-literal=modelyard.toml={settings}")
    cluster.add_secret("modelyard-database", {"MODELYARD_DATABASE_URL": new_database()})
    cluster.add_secret("modelyard-hub", hub.environment | {"HF_TOKEN": hub.token})
    try:
        with running_airflow_pod(cluster, new_database()) as airflow:
            yield airflow
    finally:
        log = cluster.kubectl("logs", "airflow", "--all-containers", "--prefix", "--ignore-errors")
        (tmp_path_factory.getbasetemp() / "airflow.log").write_text(log)


@pytest.fixture(scope="session")
def deployed(airflow, hub, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    hub.repos[real_model.REPO] = real_model.folder()
    hub.repos["tests/classifier"] = tiny_classifier(models / "classifier")
    hub.repos[RANKER] = tiny_classifier(models / "ranker", labels=["reward"])
    hub.gated |= set(hub.repos)
    conf = {
        "model_repo": real_model.REPO,
        "reward_model": RANKER,
        "generation_params": SHORT | {"max_output_tokens": 12},
    }
    submission = Submitted(airflow, airflow.submit(conf))
    assert airflow.first_outcome(submission.id, 900) == "success", submission.errors()
    return submission
