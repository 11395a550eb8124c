"""Modelyard as a team runs it: a real Airflow on PostgreSQL, with connections to the cluster, S3 and the Hub."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import tomlkit
import yaml

from modelyard.platforms.kubernetes.templates import overlay
from modelyard.submissions import ids
from tests.support.airflow import RunningAirflow, running_airflow
from tests.support.servers import wait_for


@dataclass
class Installation:
    root: Path
    settings: dict
    airflows_database: str
    airflow: RunningAirflow

    @contextlib.contextmanager
    def configured(self, changes):
        """Each task reads the settings as it starts."""
        write_settings(self.root, overlay(self.settings, changes))
        try:
            yield
        finally:
            write_settings(self.root, self.settings)

    def submit(self, conf):
        submission = Submitted(self.airflow, self.airflow.submit(conf))
        wait_for(lambda: self.airflow.run_state(*submission.run), "the submission's run", 120, 1)
        return submission


@dataclass
class Submitted:
    airflow: RunningAirflow
    id: str

    @property
    def run(self):
        return ids.dag_id(self.id), ids.FIRST_RUN_ID

    @property
    def selector(self):
        return f"modelyard/submission={self.id}"

    def record(self):
        return self.airflow.record(self.id)

    def errors(self):
        return [(stage["stage"], stage["error"]) for stage in self.record()["stages"] if stage["error"]]

    def outcome(self):
        return self.airflow.outcome(*self.run)

    def tasks(self):
        return self.airflow.tasks(*self.run)

    def failed_with_retries_left(self, task_id):
        task = self.tasks()[task_id]
        return task["state"] == "failed" and task["try_number"] <= task["max_tries"]

    def xcom(self, task_id):
        return self.airflow.xcom(*self.run, task_id)

    def log(self, task_id):
        return self.airflow.log(*self.run, task_id)

    def wait_for(self, condition, what):
        """Gives up as soon as the run has ended."""

        def check():
            assert self.airflow.run_state(*self.run) in ("queued", "running"), self.errors()
            return condition()

        return wait_for(check, what, 300, 1)


def write_settings(root, settings):
    (root / "next.toml").write_text(tomlkit.dumps(settings))
    (root / "next.toml").replace(root / "modelyard.toml")


def airflow_connections(kubernetes, minio, hub, ingress):
    s3 = {"endpoint_url": minio.url, "region_name": "us-east-1"}
    return {
        "kubernetes_default": {"conn_type": "kubernetes", "extra": kubernetes},
        "aws_default": {
            "conn_type": "aws",
            "login": minio.access_key,
            "password": minio.secret_key,
            "extra": s3,
        },
        "huggingface_default": {"conn_type": "generic", "password": hub.token},
        "ingress": {"conn_type": "generic", "password": ingress.token},
    }


@contextlib.contextmanager
def running_installation(root, settings, *, kubeconfig, minio, postgres, hub, ingress, variables=None):
    airflows = postgres.new_database()
    settings = settings | {"home": str(root / "home")}
    write_settings(root, settings)
    (root / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    connections = airflow_connections({"kube_config_path": f"{root}/kubeconfig"}, minio, hub, ingress)
    # Airflow gets no credentials but those connections.
    theirs = ("MODELYARD_", "AIRFLOW", "AWS_", "HF_", "KUBE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    environment |= {f"AIRFLOW_CONN_{name.upper()}": json.dumps(value) for name, value in connections.items()}
    environment |= hub.environment | {
        "MODELYARD_SETTINGS": str(root / "modelyard.toml"),
        "HF_HOME": str(root / "hub"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with running_airflow(environment | (variables or {}), airflows) as airflow:
        yield Installation(root, settings, airflows, airflow)
