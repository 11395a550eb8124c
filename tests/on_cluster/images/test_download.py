"""What `doctor` says of a secret is what KServe's own download then does with it."""

import secrets

import boto3
import pytest
from kubernetes.client import CoreV1Api

from modelyard.platforms.kubernetes.checks import check_accounts
from modelyard.platforms.kubernetes.diagnosis import diagnose
from modelyard.platforms.kubernetes.inspector import Inspector
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.kubernetes.workloads import workload
from tests.on_cluster.harness import storage_initializer
from tests.on_cluster.harness.admin import NAMESPACE
from tests.on_cluster.images.build import INITIALIZER
from tests.support.servers import wait_for

CA = {"AWS_CA_BUNDLE": "/etc/store/ca.crt"}


@pytest.fixture
def keys(minio):
    return minio.environment | {"S3_ENDPOINT": minio.url}


@pytest.fixture
def download(cluster, minio):
    """Gives the doctor's verdict on a secret, and why a download with it failed, or None."""
    bucket, name = minio.new_bucket(), f"download-{secrets.token_hex(4)}"
    minio.client().put_object(Bucket=bucket, Key="model/config.json", Body=b"{}")

    def ended():
        pod = cluster.get("pod", name)
        return pod["status"]["phase"] in ("Succeeded", "Failed") and pod

    def download(values):
        cluster.add_secret(name, values)
        metadata = {"apiVersion": "v1", "metadata": {"name": name, "labels": {"team": "tests"}}}
        cluster.apply(metadata | {"kind": "ServiceAccount", "secrets": [{"name": name}]})
        main = {
            "image": INITIALIZER,
            "command": ["cat", "/mnt/models/config.json"],
            "env": [{"name": "STORAGE_URI", "value": f"s3://{bucket}/model/"}],
            "resources": {},
            "volumeMounts": [],
        }
        spec = workload([], {}, {"serviceAccountName": name, "restartPolicy": "Never", "volumes": []}, main)[
            "spec"
        ]
        variables = storage_initializer.credentials(CoreV1Api(cluster.client), name)
        storage_initializer.inject(spec, variables, INITIALIZER)
        cluster.apply(metadata | {"kind": "Pod", "spec": spec})
        settings = KubernetesSettings(serving_service_account=name, s3_secret=name)
        verdict = check_accounts(Inspector(cluster.client, NAMESPACE), settings)
        problem = diagnose(wait_for(ended, "the download", 60, 0.5))
        return verdict.status, problem and problem.message.partition(f"{name}: ")[2]

    return download


def test_a_session_token_does_not_reach_it(download, keys, minio):
    login = {"aws_access_key_id": minio.access_key, "aws_secret_access_key": minio.secret_key}
    sts = boto3.client("sts", endpoint_url=minio.url, region_name="us-east-1", **login)
    session = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")["Credentials"]
    temporary = {
        "AWS_ACCESS_KEY_ID": session["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": session["SecretAccessKey"],
        "AWS_SESSION_TOKEN": session["SessionToken"],
    }

    assert download(keys | temporary) == ("failed", "S3 error [403]: Forbidden")


def test_a_certificate_that_only_our_pods_mount_stops_it(download, keys):
    assert download(keys | CA) == ("warning", "Failed to find ca bundle file(/etc/store/ca.crt).")


def test_a_certificate_reaches_it_from_a_config_map(download, keys, cluster):
    cluster.kubectl("create", "configmap", "store-ca", "--from-literal=ca.crt=")

    assert download(keys | CA | {"AWS_CA_BUNDLE_CONFIGMAP": "store-ca"}) == ("ok", None)
