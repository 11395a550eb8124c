"""Real MinIO and PostgreSQL servers for one test run."""

import contextlib
import functools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import boto3

TESTCLUSTER_DIR = Path(os.environ.get("TESTCLUSTER_DIR", Path.home() / ".cache/testcluster"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, timeout=60, every=0.1):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(every)
    return value


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def program(name, *folders):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    assert path, f"{name} is not installed; docs/architecture.md says where to get it"
    return path


@dataclass(frozen=True)
class Minio:
    url: str
    access_key: str
    secret_key: str

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name="us-east-1",
        )

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        self.client().create_bucket(Bucket=name)
        return name


@contextlib.contextmanager
def running_minio(host="127.0.0.1"):
    port = free_port()
    minio = Minio(f"http://{host}:{port}", "modelyard", secrets.token_hex(12))
    environment = os.environ | {
        "MINIO_ROOT_USER": minio.access_key,
        "MINIO_ROOT_PASSWORD": minio.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [program("minio", TESTCLUSTER_DIR / "conda/bin"), "server", "--quiet"]
        command += ["--address", f"{host}:{port}", "--certs-dir", f"{folder}/certs", f"{folder}/data"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: listens(host, port), "MinIO")
                minio.client().list_buckets()  # boto3 retries until the server has finished starting.
                yield minio
            finally:
                server.kill()


@dataclass(frozen=True)
class Postgres:
    port: int
    stopped: object = None
    """A context manager: the server stops as in a crash, and starts again at its end."""

    def new_database(self):
        import psycopg

        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(host="127.0.0.1", port=self.port, user="postgres", autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def running_postgres(also_on=None):
    """At the address `also_on` it asks for a password."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if user:
            shutil.chown(folder, user)

        def call(name, *arguments):
            command = [program(name, *folders), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        with Path(folder, "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        addresses = f"127.0.0.1,{also_on}" if also_on else "127.0.0.1"
        options = f"-p {port} -h {addresses} -k {folder} -c fsync=off -c max_connections=200"
        start = functools.partial(call, "pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", options)
        stop = functools.partial(call, "pg_ctl", "stop", "--mode=immediate")

        @contextlib.contextmanager
        def stopped():
            stop()
            try:
                yield
            finally:
                start()

        start()
        try:
            yield Postgres(port, stopped)
        finally:
            stop()
