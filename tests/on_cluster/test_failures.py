"""Submissions that cannot succeed fail without a retry, say why, and leave nothing behind."""

import subprocess
import sys

import pytest

from quantizer.manifest import artifact_key
from quantizer.schemes import Scheme
from tests.support.installations import SHORT
from tests.support.models import tiny_model
from tests.support.servers import wait_for

CPU = {"gpu_name": "CPU", "memory_gib": 32, "gpu_resource": "", "airflow_pool": "modelyard_cpu"}


def with_container(**fields):
    return CPU | {"pod_template": {"spec": {"containers": [{"name": "main"} | fields]}}}


POOLS = {
    "tight": CPU | {"quantizer_memory_gib": 0.03},
    "imageless": with_container(image="localhost/missing:1", imagePullPolicy="Never"),
    "tokenless": with_container(env=[{"name": "HF_TOKEN", "value": ""}]),
}
CAUSES = {
    "l40s": "unschedulable: no node of the pool l40s has nvidia.com/gpu.product=NVIDIA-L40S",
    "tight": "ran out of memory at its limit of 31Mi. Raise pools.tight.quantizer_memory_gib",
    "imageless": "The image localhost/missing:1 cannot be pulled",
    "tokenless": "tests/doomed is gated",
}


@pytest.fixture(scope="module")
def doomed(installation, hub):
    """One submission whose four quantize pods fail, each in its own way."""
    hub.repos["tests/doomed"] = tiny_model(installation.root / "models/doomed", seed=1)
    hub.gated.add("tests/doomed")
    with installation.configured({"pools": POOLS, "kubernetes": {"schedule_timeout_seconds": 30}}):
        conf = {"model_repo": "tests/doomed", "targets": list(CAUSES), "generation_params": SHORT}
        submission = installation.submit(conf)
        assert submission.outcome() == "failed"
    return submission


@pytest.mark.parametrize("target", CAUSES)
def test_a_pod_that_cannot_succeed_is_not_retried_and_its_cause_is_the_submissions(doomed, target):
    record = doomed.record()

    assert record["status"] == "failed"
    assert CAUSES[target] in record["status_reason"]
    assert doomed.failed_with_retries_left(f"quantize_{target}")


def test_the_targets_ran_side_by_side_and_left_no_pod(doomed, cluster):
    tries = [stage for stage in doomed.record()["stages"] if stage["stage"].startswith("quantize_")]
    starts = [each["started_at"] for each in tries if each["attempt"] == 1]

    assert len(starts) == len(CAUSES)
    assert max(starts) < min(each["ended_at"] for each in tries if each["ended_at"])
    wait_for(lambda: not cluster.list("pods", doomed.selector), "its pods to go", every=1)


def test_a_broken_artifact_fails_the_sensor_early_with_the_cause(installation, cluster, minio, hub):
    source = tiny_model(installation.root / "models/broken", seed=2)
    hub.repos["tests/broken"] = source
    key = artifact_key(hub.commit("tests/broken"), Scheme.NONE)
    bucket = minio.new_bucket()
    build = [
        sys.executable,
        "-m",
        "quantizer",
        "tests/broken",
        f"s3://{bucket}/{key}",
        "--quantization",
        "none",
    ]
    environment = installation.airflow.environment | minio.environment
    subprocess.run(build, env=environment, check=True)
    files = minio.client().list_objects_v2(Bucket=bucket)["Contents"]
    (weights,) = [each for each in files if each["Key"].endswith(".safetensors")]
    # Of the same size, or the artifact would be built again.
    minio.client().put_object(Bucket=bucket, Key=weights["Key"], Body=b"bit rot".ljust(weights["Size"]))

    with installation.configured({"artifacts_url": f"s3://{bucket}"}):
        conf = {"model_repo": "tests/broken", "quantization": "none", "generation_params": SHORT}
        submission = installation.submit(conf)
        assert submission.outcome() == "failed"

    record = submission.record()
    assert record["status"] == "failed"
    assert record["status_reason"].startswith("wait_ready: Service tests-broken-v1 is failed.")
    assert "Error while deserializing header" in record["status_reason"]
    assert submission.failed_with_retries_left("wait_ready")
    wait_for(lambda: not cluster.list("isvc,pods", submission.selector), "its service to go", every=1)
