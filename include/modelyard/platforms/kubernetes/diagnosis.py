"""What a pod's status says is wrong with it, in words for whoever submitted the model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.owners import ROLE, TARGET, label

BAD_INPUT_EXIT = 2
CAUSE_LENGTH = 600
INITIALIZER = "storage-initializer"
DELETED = "The pod was deleted before it had finished."

_EXCEPTION = re.compile(r"\b\w*(Error|Exception): \S.*")
# KServe's download ends with a line of its log, and no traceback.
_DOWNLOAD_FAILURE = re.compile(r"[Ss]torage initialization(?: failed)?: (.+)")
_MISSING_IMAGE = re.compile(
    r"not found|does not exist|manifest unknown|denied|unauthorized|forbidden", re.IGNORECASE
)
_GPUS_BUSY = re.compile(r"Insufficient \S+/gpu")
_NETWORK_FAULT = re.compile(
    r"Connect\w*Error|ProtocolError|ReadError|[Cc]onnection |(t|to) connect|timed out|timeout on"
    r"|name resolution|Max Retries Exceeded|SlowDown|InternalError|[(\[](429|50[0234])[)\]]"
)


class Severity(Enum):
    WAITING = auto()
    """It may yet start."""
    FAILED = auto()
    """It has failed, and another try may not."""
    FATAL = auto()
    """Another try would fail the same way."""


@dataclass(frozen=True)
class Problem:
    severity: Severity
    message: str
    crashes: int = 0
    container: str | None = None
    """The one that crashed. Its log may hold a better cause than the status does."""
    runs_again: bool = False


def diagnose(pod: Resource, *, events: Iterable[Resource] = (), log: str = "") -> Problem | None:
    """None for a pod that is running its program, or that has finished well."""
    status = pod.get("status", {})
    if status.get("phase") == "Succeeded" or is_ready(pod):
        return None
    if interruption := _interruption(pod):
        return Problem(Severity.FAILED, interruption)
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        if problem := _cannot_start(container) or _crash(pod, container, log):
            return problem
    if status.get("phase", "Pending") == "Pending":
        return Problem(Severity.WAITING, _awaited(pod, events))
    return None


def job_failure(
    pod: Resource | None, events: Iterable[Resource], waited_seconds: int
) -> ModelyardError | None:
    """What to raise for a job's pod that we no longer wait for."""
    if pod is None:
        return ModelyardError(DELETED)
    if not (problem := diagnose(pod, events=events)):
        return None
    if condition(pod, "PodScheduled").get("status") == "False" and problem.severity == Severity.WAITING:
        # GPUs that are busy come free. For a node that is not there, the setting says how long to wait.
        return (ModelyardError if _GPUS_BUSY.search(problem.message) else NonRetryableError)(
            f"{problem.message} It waited {waited_seconds} s (kubernetes.schedule_timeout_seconds)."
        )
    return (NonRetryableError if problem.severity == Severity.FATAL else ModelyardError)(problem.message)


def is_ready(pod: Resource) -> bool:
    return condition(pod, "Ready").get("status") == "True" and all(
        # The condition follows a moment after a container has ended.
        "terminated" not in container["state"]
        for container in pod["status"].get("containerStatuses", [])
    )


def condition(resource: Resource, kind: str) -> Resource:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == kind), {})


def cause_in(log: str) -> str:
    """The line of a program's last output that says why it ended."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    if lines and lines[-1].startswith("error: "):
        return lines[-1].removeprefix("error: ")[:CAUSE_LENGTH]
    if lines and (download := _DOWNLOAD_FAILURE.search(lines[-1])):
        return download[1][:CAUSE_LENGTH]
    # vLLM's server ends with an error that only points to its engine's, further up.
    raised = [found[0] for line in lines if (found := _EXCEPTION.search(line)) and "root cause" not in line]
    return (raised or lines or ["it printed nothing."])[-1][:CAUSE_LENGTH]


def _interruption(pod: Resource) -> str | None:
    status, disruption = pod.get("status", {}), condition(pod, "DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        return f"The pod was stopped at its deadline of {pod['spec']['activeDeadlineSeconds']:,} s."
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"The node stopped the pod ({status['reason']}): {status.get('message', '')}".strip()
    if disruption.get("status") == "True":
        return f"The pod was evicted ({disruption.get('reason')}): {disruption.get('message', '')}".strip()
    if "deletionTimestamp" in pod["metadata"]:
        return DELETED
    return None


def _cannot_start(container: Resource) -> Problem | None:
    waiting = container["state"].get("waiting", {})
    reason, message = waiting.get("reason"), waiting.get("message", "")
    if reason in ("InvalidImageName", "ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff"):
        # A registry's outage or rate limit passes, and the kubelet keeps trying.
        lasting = reason in ("InvalidImageName", "ErrImageNeverPull") or _MISSING_IMAGE.search(message)
        return Problem(
            Severity.FATAL if lasting else Severity.WAITING,
            f"The image {container['image']} cannot be pulled ({reason}: {message}). "
            "Check its name in the settings, and the pod template's imagePullSecrets.",
        )
    if reason == "CreateContainerConfigError":
        # A timeout is the kubelet's own cache, which catches up.
        severity = Severity.WAITING if "timed out" in message else Severity.FATAL
        return Problem(severity, f"The container {container['name']} cannot be set up: {message}.")
    return None


def _crash(pod: Resource, container: Resource, log: str) -> Problem | None:
    state = container["state"]
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended or ended["exitCode"] == 0 or container.get("ready"):
        return None
    runs_again = "running" in state
    crashes = container["restartCount"] + (not runs_again)
    if ended.get("reason") == "OOMKilled":
        return Problem(Severity.FATAL, _out_of_memory(pod, container["name"]), crashes)
    cause = cause_in(log or ended.get("message", ""))
    if ended["exitCode"] == BAD_INPUT_EXIT:
        return Problem(Severity.FATAL, cause, crashes, container["name"], runs_again)
    message = f"The container {container['name']} exited with code {ended['exitCode']}: {cause}"
    if container["name"] == INITIALIZER:
        account = pod["spec"]["serviceAccountName"]
        message = f"KServe could not download the artifact with the service account {account}: {cause}"
    downloads = container["name"] == INITIALIZER or label(pod, ROLE) == "scorer"
    if downloads and _NETWORK_FAULT.search(cause):
        # The kubelet keeps trying, and S3 or the Hub may be back in time.
        return Problem(Severity.WAITING, message, 0, container["name"], runs_again)
    return Problem(Severity.FAILED, message, crashes, container["name"], runs_again)


def _out_of_memory(pod: Resource, name: str) -> str:
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
    container = next(container for container in containers if container["name"] == name)
    limit = container.get("resources", {}).get("limits", {}).get("memory")
    pool = f"pools.{label(pod, TARGET)}"
    if name == INITIALIZER:
        remedy = "its limit in KServe's ClusterStorageContainer"
    elif name == "kserve-container":
        remedy = f"{pool}.serving_memory_gib"
    elif label(pod, ROLE) == "quantize":
        remedy = f"{pool}.quantizer_memory_gib"
    elif label(pod, ROLE) == "step":
        remedy = "its limit in the step's pod_template"
    else:
        remedy = f"its limit in {pool}.pod_template"
    where = f" at its limit of {limit}" if limit else ""
    return f"The container {name} ran out of memory{where}. Raise {remedy}."


def _awaited(pod: Resource, events: Iterable[Resource]) -> str:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        # The rest explains why no other pod can be evicted to make room.
        verdict = re.split(r" (?:no new claims|preemption:)", scheduled.get("message", ""))[0]
        node = f"node of the pool {pool}" if (pool := label(pod, TARGET)) else "node"
        return f"The pod is unschedulable: no {node} has {_needs(pod)}. {verdict}"
    if scheduled.get("status") != "True":
        return "The pod is waiting for the scheduler."
    for container in pod["status"].get("initContainerStatuses", []):
        if container["name"] == INITIALIZER and "running" in container["state"]:
            return "The pod is downloading the artifact."
    warnings = [e for e in events if e.get("type") == "Warning" and e.get("reason") != "FailedScheduling"]
    if warnings:
        latest = max(warnings, key=lambda event: event.get("lastTimestamp", ""))
        return f"The pod has not started ({latest['reason']}): {latest['message']}"
    return "The pod is waiting for its image and volumes."


def _needs(pod: Resource) -> str:
    selector = pod["spec"].get("nodeSelector", {})
    requests = pod["spec"]["containers"][0].get("resources", {}).get("requests", {})
    return ", ".join(f"{key}={value}" for key, value in (selector | requests).items())
