"""Airflow from our image, with the shipped values for the Helm chart. One pod holds its four components."""

import contextlib
import json
import secrets
from urllib.parse import urlsplit

import yaml
from cryptography.fernet import Fernet

from modelyard.errors import ModelyardError
from tests.on_cluster.harness.admin import AIRFLOW_ACCOUNT, ROOT
from tests.on_cluster.images.build import image_name
from tests.support.airflow import RunningAirflow
from tests.support.servers import listens, wait_for

VALUES = yaml.safe_load((ROOT / "astro/helm/values.yaml").read_text())
COMPONENTS = ("api-server", "scheduler", "triggerer", "dag-processor")
PORT = 8080
SET_UP = """
airflow db migrate
airflow users create --role Admin --username admin --password "$0" --email admin@example.com -f Admin -l Admin
"""


def configuration(database_url):
    """What the chart makes of the values and of the secret `modelyard-airflow`."""
    options = {
        f"{section}__{key}": value
        for section, keys in VALUES["config"].items()
        for key, value in keys.items()
    }
    options |= {
        "core__executor": VALUES["executor"],
        "core__auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "core__fernet_key": Fernet.generate_key().decode(),
        "core__load_examples": False,
        "core__parallelism": 4,  # The machine is small.
        "dag_processor__dag_bundle_config_list": json.dumps(VALUES["dagProcessor"]["dagBundleConfigList"]),
        "dag_processor__parsing_processes": 1,
        "database__sql_alchemy_conn": database_url,
        "api__secret_key": secrets.token_hex(32),
        "api_auth__jwt_secret": secrets.token_hex(64),
    }
    return {f"AIRFLOW__{name.upper()}": str(value) for name, value in options.items()}


def manifest(variables, password):
    container = {
        "image": image_name("airflow"),
        "env": [*VALUES["env"], *({"name": name, "value": value} for name, value in variables.items())],
        "envFrom": yaml.safe_load(VALUES["extraEnvFrom"]),
        "volumeMounts": VALUES["volumeMounts"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "serviceAccountName": AIRFLOW_ACCOUNT,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "initContainers": [container | {"name": "set-up", "command": ["sh", "-ec", SET_UP, password]}],
        "containers": [container | {"name": name, "command": ["airflow", name]} for name in COMPONENTS],
        "volumes": VALUES["volumes"],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "airflow"}, "spec": spec}


def address(cluster):
    """The pod's, once its API server listens. Fails if a component has."""
    status = cluster.get("pod", "airflow")["status"]
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        ended = container["state"].get("terminated", {})
        assert not ended.get("exitCode"), f"{container['name']}: {ended.get('message')}"
    return status.get("podIP") and listens(status["podIP"], PORT) and status["podIP"]


@contextlib.contextmanager
def running_airflow_pod(cluster, database_url):
    # There may be no kube-proxy behind the address that pods are given.
    server = urlsplit(cluster.client.configuration.host)
    variables = {"KUBERNETES_SERVICE_HOST": cluster.host, "KUBERNETES_SERVICE_PORT": str(server.port)}
    password = secrets.token_hex(8)
    cluster.apply(manifest(configuration(database_url) | variables, password))
    host = wait_for(lambda: address(cluster), "Airflow's pod", 240, 1)

    def is_ready():
        with contextlib.suppress(ModelyardError):
            return address(cluster) and airflow.is_ready()

    login = {"url": f"http://{host}:{PORT}", "username": "admin", "password": password}
    with RunningAirflow(login, {}) as airflow:
        wait_for(is_ready, "Airflow", 180, 1)
        # Its first request builds the API that tasks call, which takes longer than a task waits.
        airflow.request("GET", "/execution/health")
        yield airflow
