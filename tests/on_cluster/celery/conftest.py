"""An Airflow as companies have it: Celery and Redis, PostgreSQL, FAB's login, a path behind a proxy, no shared disk.

It is set up as docs/kubernetes.md says, and its connections are in its database.
"""

import compileall
import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import yaml
from cryptography.fernet import Fernet

from modelyard.errors import ModelyardError
from modelyard.lifecycle.requests import OPERATE_DAG
from modelyard.packaged import EXAMPLES
from tests.on_cluster.celery.components import Components
from tests.on_cluster.celery.servers import running_proxy, running_redis
from tests.on_cluster.harness.admin import ROOT
from tests.on_cluster.harness.installation import airflow_connections
from tests.support.airflow import RunningAirflow
from tests.support.installations import SHORT, tiny_classifier
from tests.support.models import tiny_model
from tests.support.servers import free_port, listens, wait_for

PREFIX = "/teams/airflow"
WORKERS = ("worker-1", "worker-2")
# Workers import these before they fork, or each task would spend seconds on it.
PRELOADED = [
    "airflow.providers.amazon.aws.hooks.s3",
    "modelyard.orchestration.graph",
    "modelyard.orchestration.pods",
    "modelyard.pipeline.family_friendly",
    "modelyard.pipeline.profile",
    "modelyard.submissions.intake.registration",
    "transformers.tokenization_utils_tokenizers",
]
PASSWORD = secrets.token_hex(8)


@dataclass(frozen=True)
class Company:
    url: str
    certificate: Path
    components: Components

    def client(self, user):
        return RunningAirflow({"url": self.url, "username": user, "password": PASSWORD}, {})

    def laptop(self, user):
        """The variables of a machine that has only the address, a login and the company's certificate."""
        login = {"URL": self.url, "USERNAME": user, "PASSWORD": PASSWORD}
        variables = {f"MODELYARD_AIRFLOW_{name}": value for name, value in login.items()}
        return variables | {
            "MODELYARD_HOME": self.components.root / "laptop",
            "SSL_CERT_FILE": self.certificate,
        }


@dataclass(frozen=True)
class CiJob:
    process: subprocess.Popen
    output: Path
    log: Path

    def wait_for(self, condition, what):
        """Gives up as soon as the command has failed."""

        def check():
            assert not self.process.poll(), self.log.read_text()
            return condition()

        return wait_for(check, what, 600, 2)


def new_user(name, role):
    names = ["--username", name, "--firstname", name, "--lastname", name, "--email", f"{name}@example.com"]
    return ["users", "create", "--role", role, "--password", PASSWORD, *names]


def configuration(url, port, database, broker, log_bucket):
    values = yaml.safe_load((ROOT / "astro/helm/values.yaml").read_text())
    ours = {
        f"{section}__{key}": value
        for section, keys in values["config"].items()
        for key, value in keys.items()
    }
    options = ours | {
        "dag_processor__dag_bundle_config_list": json.dumps(values["dagProcessor"]["dagBundleConfigList"]),
        "dag_processor__parsing_processes": 1,
        "core__executor": "CeleryExecutor",
        "core__auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "core__execution_api_server_url": f"http://127.0.0.1:{port}{PREFIX}/execution/",
        "core__fernet_key": Fernet.generate_key().decode(),
        "core__hostname_callable": "socket.gethostname",
        "core__load_examples": False,
        "database__sql_alchemy_conn": database.replace("postgresql:", "postgresql+psycopg:"),
        "celery__broker_url": broker,
        "celery__extra_celery_config": json.dumps({"imports": PRELOADED}),
        "api__base_url": url,
        "api__host": "127.0.0.1",
        "api__port": port,
        "api__secret_key": secrets.token_hex(32),
        "api_auth__jwt_secret": secrets.token_hex(32),
        "fab__enable_proxy_fix": True,
        "logging__remote_logging": True,
        "logging__remote_base_log_folder": f"s3://{log_bucket}",
        "logging__remote_log_conn_id": "aws_default",
    }
    return {f"AIRFLOW__{name.upper()}": str(value) for name, value in options.items()}


def wait_until_ready(company, port):
    def is_ready():
        company.components.require_running()
        with contextlib.suppress(ModelyardError):
            if listens("127.0.0.1", port) and airflow.is_ready():
                return airflow.request("GET", f"/api/v2/dags/{OPERATE_DAG}", none_on=(404,))
        return False

    with company.client("user") as airflow:
        wait_for(is_ready, "Airflow", 300, 1)
    # Its first request builds the API that tasks call, which takes longer than a task waits.
    httpx.get(f"http://127.0.0.1:{port}{PREFIX}/execution/health", timeout=60, trust_env=False)


@pytest.fixture(scope="package")
def company(tmp_path_factory, cluster_settings, cluster, minio, postgres, hub, ingress):
    root, port = tmp_path_factory.mktemp("company"), free_port()
    hub.repos["tests/classifier"] = tiny_classifier(root / "models/classifier")
    hub.repos["tests/tiny"] = tiny_model(root / "models/tiny")
    hub.gated |= {"tests/classifier", "tests/tiny"}
    compileall.compile_dir(ROOT / "include", quiet=1)  # No component may write bytecode.
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(running_redis(root))
        proxy = running_proxy(root / "proxy", cluster.host, PREFIX, f"http://127.0.0.1:{port}")
        url, certificate = stack.enter_context(proxy)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SSL_CERT_FILE", str(certificate))
        patch.setenv("no_proxy", cluster.host)
        environment = configuration(url, port, postgres.new_database(), broker, minio.new_bucket())
        environment |= hub.environment | {
            "PATH": os.environ["PATH"],
            "AWS_EC2_METADATA_DISABLED": "true",
            "MODELYARD_DATABASE_URL": postgres.new_database(),
        }
        components = stack.enter_context(Components(root, cluster_settings, environment))
        kubeconfig = {"kube_config": yaml.safe_dump(cluster.airflows_kubeconfig())}
        (stored := root / "connections.json").write_text(
            json.dumps(airflow_connections(kubeconfig, minio, hub, ingress))
        )
        components.administer(
            ["db", "migrate"],
            ["connections", "import", "--overwrite", stored],
            ["dags", "reserialize"],  # The role for CI names a DAG, which FAB has to know.
            ["roles", "import", EXAMPLES / "ci/role.json"],
            new_user("ci", "ModelyardCI"),
            new_user("user", "User"),
            new_user("viewer", "Viewer"),
            ["roles", "add-perms", "Viewer", "User", "--action", "can_read", "--resource", "Plugins"],
        )
        components.start("api-server", "api-server", "--proxy-headers")
        components.start("scheduler", "scheduler", "--skip-serve-logs")
        components.start("triggerer", "triggerer", "--skip-serve-logs")
        components.start("dag-processor", "dag-processor")
        for name in WORKERS:
            components.start(name, "celery", "worker", "--concurrency", "2", "--skip-serve-logs")
        company = Company(url, certificate, components)
        wait_until_ready(company, port)
        yield company
        components.require_running()


@pytest.fixture(scope="package")
def airflow(company):
    """As somebody with FAB's role User."""
    with company.client("user") as airflow:
        yield airflow


@pytest.fixture(scope="package")
def ci_job(company):
    """`modelyard submit --wait`, with the role for CI. Tests that need no result run meanwhile."""
    root = company.components.root
    (root / "submission.json").write_text(
        json.dumps({"model_repo": "tests/tiny", "generation_params": SHORT})
    )
    command = [sys.executable, "-m", "modelyard", "submit", root / "submission.json", "--wait", "--json"]
    with (
        (root / "ci.json").open("w") as output,
        (root / "ci.log").open("w") as log,
        subprocess.Popen(command, env=company.laptop("ci"), stdout=output, stderr=log) as process,
    ):
        yield CiJob(process, root / "ci.json", root / "ci.log")
        process.kill()


@pytest.fixture(scope="package")
def submitted(ci_job):
    """The id, as soon as intake has given it."""
    return ci_job.wait_for(lambda: re.search(r"Submitted (\S+):", ci_job.log.read_text()), "intake")[1]


@pytest.fixture(scope="package")
def deployed(airflow, ci_job, submitted):
    ci_job.wait_for(lambda: airflow.record(submitted)["status"] == "deployed", "the deployment")
    return submitted


@pytest.fixture(scope="package")
def finished(ci_job, submitted):
    ci_job.wait_for(lambda: ci_job.process.poll() == 0, "the end of the run")
    return submitted
