"""The pods that do one piece of work and end."""

import base64
import gzip
from collections.abc import Iterable
from enum import StrEnum

from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.platforms.interface import (
    RECORD_VARIABLE,
    RESULT_VARIABLE,
    BenchmarksJob,
    Job,
    ProfileJob,
    QuantizeJob,
    StepJob,
)
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.images import (
    benchmarks_image,
    gateway_image,
    quantizer_image,
    sidecar_image,
)
from modelyard.platforms.kubernetes.owners import owner_metadata
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.kubernetes.workloads import (
    GIB,
    UNPRIVILEGED,
    hub_endpoint,
    hub_token,
    mebibytes,
    on_pool,
    resources,
    s3_variables,
    verbatim,
    workload,
)
from modelyard.settings.schema import Settings
from modelyard.submissions.ids import service_name

SCRATCH = "/scratch"
_LARGEST_KEPT_SOURCE = 32 * GIB
_LEAST_QUANTIZE_SECONDS = 7200
_QUANTIZE_SECONDS_PER_GB = 60  # At 50 MB/s, a read each to calibrate, to write and to check.
_BENCHMARKS_SECONDS = 12 * 3600

FILES_CONTAINER = "files"
"""A step's sidecar. It writes the record before the step starts, and prints the result when it has ended."""
_FILES = "/modelyard"
_END_OF_RESULT = "END"
_FILES_SCRIPT = f"""
cd {_FILES}
trap 'test ! -e result.json || head -c "$0" result.json > copy || exit 0
      touch copy; base64 copy; echo {_END_OF_RESULT}; exit 0' TERM
printf %s "$@" | base64 -d | gunzip > partial && mv partial record.json
sleep 2147483647 & wait
"""
_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB in one argument,
_RECORD_BYTES = 1_000_000  # and etcd 1.5 MiB in one object.


class JobRole(StrEnum):
    QUANTIZE = "quantize"
    PROFILE = "profile"
    STEP = "step"
    BENCHMARKS = "benchmarks"


def job_pod(settings: Settings, job: Job) -> Resource:
    match job:
        case QuantizeJob():
            return quantize_pod(settings, job)
        case ProfileJob():
            return profile_pod(settings, job)
        case StepJob():
            return step_pod(settings.kubernetes, job)
        case BenchmarksJob():
            return benchmarks_pod(settings.kubernetes, job)


def quantize_pod(settings: Settings, job: QuantizeJob) -> Resource:
    """It takes one GPU, however many will serve: the quantizer holds a layer at a time."""
    if not (destination := job.arguments[1]).startswith("s3://"):
        raise BadInput(
            f"Pods cannot write to {destination}. Set artifacts_url to an s3:// prefix, and submit again."
        )
    kubernetes, pool = settings.kubernetes, settings.pool(job.target)
    # A copy of the source saves a check or a calibration a second download.
    is_kept = job.source_bytes <= _LARGEST_KEPT_SOURCE
    fitted_share = 0.3 if "--calibration" in job.arguments else 0
    scratch = (is_kept + fitted_share) * job.source_bytes + GIB
    # Without a GPU, the layer that is checked or fitted is in the node's memory too.
    working = 6 * GIB + job.source_bytes / (8 if pool.gpu_resource else 2)
    memory = (pool.quantizer_memory_gib or 0) * GIB or working
    amounts = resources(pool, gpus=1, memory=memory)
    # No limit: .bin weights cannot be streamed, and take whatever room the node has.
    amounts["requests"]["ephemeral-storage"] = mebibytes(scratch)
    stream = [] if is_kept else ["--stream"]
    # By itself it would fall back to the CPU, and hold the GPU for hours.
    device = ["--device", "cuda"] if pool.gpu_resource else []
    container = {
        "image": quantizer_image(kubernetes, pool),
        "command": ["python", "-m", "quantizer"],
        "args": verbatim([*job.arguments, "--scratch", SCRATCH, *stream, *device]),
        "env": [
            hub_token(kubernetes),
            *hub_endpoint(kubernetes),
            {"name": "HF_HOME", "value": f"{SCRATCH}/hub"},
        ],
        "resources": amounts,
        "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}],
    }
    seconds = max(_LEAST_QUANTIZE_SECONDS, round(_QUANTIZE_SECONDS_PER_GB * job.source_bytes / 1e9))
    spec = {
        "activeDeadlineSeconds": kubernetes.quantize_deadline_seconds or seconds,
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    return _pod_with_s3(settings, JobRole.QUANTIZE, job, spec, container)


def profile_pod(settings: Settings, job: ProfileJob) -> Resource:
    container = {
        "image": gateway_image(settings.kubernetes),
        "command": ["python", "-m", "modelyard.profiling"],
        "args": verbatim([job.argument]),
        # No limit on its CPU time: a throttled client would be taken for a slow server.
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"memory": "2Gi"}},
    }
    beside_the_service = {
        "labelSelector": {"matchLabels": {"serving.kserve.io/inferenceservice": job.service}},
        "topologyKey": "kubernetes.io/hostname",
    }
    preferences = [{"weight": 100, "podAffinityTerm": beside_the_service}]
    spec = {
        "activeDeadlineSeconds": int(job.seconds) + settings.kubernetes.schedule_timeout_seconds,
        "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}},
    }
    return _pod_with_s3(settings, JobRole.PROFILE, job, spec, container)


def benchmarks_pod(kubernetes: KubernetesSettings, job: BenchmarksJob) -> Resource:
    """It only sends requests, so it runs on any node."""
    container = {
        "image": benchmarks_image(kubernetes),
        "command": ["python", "-m", "modelyard.harness"],
        "args": verbatim([job.argument]),
        "env": [hub_token(kubernetes), *hub_endpoint(kubernetes)],
        "envFrom": s3_variables(kubernetes),
        "resources": {"requests": {"cpu": "1", "memory": "4Gi"}, "limits": {"memory": "4Gi"}},
    }
    spec = {
        "activeDeadlineSeconds": _BENCHMARKS_SECONDS,
        "serviceAccountName": kubernetes.job_service_account,
    }
    name = f"benchmarks-{job.owner.submission_id}"
    metadata = owner_metadata(job.owner, JobRole.BENCHMARKS, None)
    return _pod(kubernetes, name, [kubernetes.pod_template], metadata, spec, container)


def step_pod(kubernetes: KubernetesSettings, job: StepJob) -> Resource:
    """It gets no GPU and none of our secrets, unless its own template asks for them."""
    mounts = [{"name": "modelyard", "mountPath": _FILES}]
    files = {
        "name": FILES_CONTAINER,
        "image": sidecar_image(kubernetes),
        "command": ["sh", "-c", *verbatim([_FILES_SCRIPT]), str(job.max_result_bytes + 1)],
        "args": _as_arguments(job.record),
        "restartPolicy": "Always",
        "startupProbe": {
            "exec": {"command": ["test", "-f", f"{_FILES}/record.json"]},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}},
        "securityContext": UNPRIVILEGED,
        "volumeMounts": mounts,
    }
    container = {
        "image": job.image,
        "command": verbatim(job.command),
        "env": [
            {"name": RECORD_VARIABLE, "value": f"{_FILES}/record.json"},
            {"name": RESULT_VARIABLE, "value": f"{_FILES}/result.json"},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "volumeMounts": mounts,
    }
    spec = {
        "activeDeadlineSeconds": int(job.seconds) + 1,
        "initContainers": [files],
        "volumes": [{"name": "modelyard", "emptyDir": {}}],
    }
    layers = [kubernetes.pod_template, job.pod_template]
    metadata = owner_metadata(job.owner, JobRole.STEP, None)
    return _pod(kubernetes, f"step-{job.name}-{job.owner.submission_id}", layers, metadata, spec, container)


def step_result(files_log: str) -> bytes:
    """What the step wrote, from its sidecar's log."""
    *lines, last = files_log.split() or [""]
    if last != _END_OF_RESULT:
        raise ModelyardError(
            f"Its result cannot be read. Leave the file readable by all. {files_log[-200:]}".strip()
        )
    return base64.b64decode("".join(lines))


def _as_arguments(record: str) -> list[str]:
    """Encoded, so that neither Kubernetes nor the shell reads anything into a user's text."""
    encoded = base64.b64encode(gzip.compress(record.encode(), mtime=0)).decode()
    if len(encoded) > _RECORD_BYTES:
        raise NonRetryableError("The record is too large for a pod. Write this step as a function.")
    return [encoded[start : start + _ARGUMENT_BYTES] for start in range(0, len(encoded), _ARGUMENT_BYTES)]


def _pod_with_s3(
    settings: Settings, role: JobRole, job: QuantizeJob | ProfileJob, spec: Resource, container: Resource
) -> Resource:
    kubernetes = settings.kubernetes
    container = container | {"envFrom": s3_variables(kubernetes)}
    return _pod(
        kubernetes,
        f"{role}-{job.target}-{job.owner.submission_id}",
        on_pool(kubernetes, settings.pool(job.target)),
        owner_metadata(job.owner, role, job.target),
        spec | {"serviceAccountName": kubernetes.job_service_account},
        container,
    )


def _pod(
    kubernetes: KubernetesSettings,
    name: str,
    layers: Iterable[Resource],
    metadata: Resource,
    spec: Resource,
    container: Resource,
) -> Resource:
    # Airflow retries, so that each try has a log and a backoff.
    spec = spec | {"restartPolicy": "Never", "terminationGracePeriodSeconds": 5}
    container = container | {"env": [*container.get("env", []), {"name": "PYTHONUNBUFFERED", "value": "1"}]}
    pod = workload(layers, metadata, spec, container)
    # The pod operator adds a suffix of its own for each try.
    metadata = {"name": service_name(name.lower()), "namespace": kubernetes.namespace} | pod["metadata"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
