"""The pods that do one piece of work and end."""

from collections.abc import Sequence
from enum import StrEnum

from modelyard.platforms.interface import Owner
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.images import profiler_image, quantizer_image
from modelyard.platforms.kubernetes.owners import owner_metadata
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.kubernetes.workloads import GIB, hub_token, mebibytes, resources, verbatim, workload
from modelyard.platforms.pools import Pool
from modelyard.submissions.ids import service_name

SCRATCH = "/scratch"


class JobRole(StrEnum):
    QUANTIZE = "quantize"
    PROFILE = "profile"


def quantize_pod(
    kubernetes: KubernetesSettings,
    pool: Pool,
    *,
    target: str,
    owner: Owner,
    arguments: Sequence[str],
    source_bytes: int,
) -> Resource:
    """It takes one GPU, however many will serve: the quantizer holds a layer at a time."""
    # With less scratch than this, a check or a calibration downloads the source a second time.
    scratch = 1.3 * source_bytes + GIB
    # What a memory-backed volume holds counts against the container's limit.
    memory = (pool.quantizer_memory_gib or 0) * GIB or scratch + 4 * GIB + source_bytes / 8
    container = {
        "image": quantizer_image(kubernetes, pool),
        "command": ["python", "-m", "quantizer"],
        "args": verbatim([*arguments, "--scratch", SCRATCH]),
        "env": [hub_token(kubernetes), {"name": "HF_HOME", "value": f"{SCRATCH}/hub"}],
        "resources": resources(pool, gpus=1, memory=memory),
        "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}],
    }
    spec = {
        "activeDeadlineSeconds": kubernetes.quantize_deadline_seconds,
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": mebibytes(scratch)}}],
    }
    return _job(kubernetes, pool, JobRole.QUANTIZE, target, owner, spec, container)


def profile_pod(
    kubernetes: KubernetesSettings,
    pool: Pool,
    *,
    target: str,
    owner: Owner,
    job: str,
    service: str,
    seconds: float,
) -> Resource:
    """`job` is the sweep's one argument, and `seconds` the longest that it may take."""
    container = {
        "image": profiler_image(kubernetes),
        "command": ["python", "-m", "modelyard.profiling"],
        "args": verbatim([job]),
        # No limit on its CPU time: a throttled client would be taken for a slow server.
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"memory": "2Gi"}},
    }
    beside_the_service = {
        "labelSelector": {"matchLabels": {"serving.kserve.io/inferenceservice": service}},
        "topologyKey": "kubernetes.io/hostname",
    }
    preferences = [{"weight": 100, "podAffinityTerm": beside_the_service}]
    spec = {
        "activeDeadlineSeconds": int(seconds) + kubernetes.schedule_timeout_seconds,
        "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}},
    }
    return _job(kubernetes, pool, JobRole.PROFILE, target, owner, spec, container)


def _job(
    kubernetes: KubernetesSettings,
    pool: Pool,
    role: JobRole,
    target: str,
    owner: Owner,
    spec: Resource,
    container: Resource,
) -> Resource:
    spec = spec | {
        "restartPolicy": "Never",  # Airflow retries, so that each try has a log and a backoff.
        "serviceAccountName": kubernetes.job_service_account,
        "terminationGracePeriodSeconds": 5,
    }
    container = container | {
        "env": [*container.get("env", []), {"name": "PYTHONUNBUFFERED", "value": "1"}],
        "envFrom": [{"secretRef": {"name": kubernetes.s3_secret, "optional": True}}],
    }
    pod = workload(kubernetes, pool, owner_metadata(owner, role, target), spec, container)
    # The pod operator adds a suffix of its own for each try.
    name = service_name(f"{role}-{target}-{owner.submission_id}")
    metadata = {"name": name, "namespace": kubernetes.namespace} | pod["metadata"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
