"""How long a job's pod has held how many GPUs, as its own status says."""

from collections.abc import Mapping
from datetime import UTC, datetime

from modelyard.platforms.interface import JobUsage
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.jobs import JobRole
from modelyard.platforms.kubernetes.owners import ROLE, SUBMISSION, TARGET, label
from modelyard.platforms.pools import Pool


def pod_usage(pod: Resource, pools: Mapping[str, Pool]) -> list[JobUsage]:
    """Empty while it waits for a node, and if it asks for no GPU."""
    started = pod.get("status", {}).get("startTime")
    submission_id, (pool, gpus) = label(pod, SUBMISSION), pool_and_gpus(pod, pools)
    if not (started and submission_id and gpus):
        return []
    name, since = pod["metadata"]["name"], datetime.fromisoformat(started)
    stage = pod["metadata"]["labels"][ROLE]
    return [JobUsage(name, submission_id, stage, pool, gpus, since, _held_until(pod, since))]


def pool_and_gpus(pod: Resource, pools: Mapping[str, Pool]) -> tuple[str, int]:
    """A step has GPUs only if its template asks. If its pool is unknown, the GPU resource's name stands in."""
    target, spec = label(pod, TARGET), pod["spec"]
    limits = [each.get("resources", {}).get("limits", {}) for each in spec["containers"]]
    for resource in sorted({pool.gpu_resource for pool in pools.values() if pool.gpu_resource}):
        if gpus := sum(int(each.get(resource, 0)) for each in limits):
            return target or _pool_of_step(spec, resource, pools) or resource, gpus
    # On a pool without GPUs the quantizer counts as one, like a replica.
    return target or "", int(label(pod, ROLE) == JobRole.QUANTIZE)


def _pool_of_step(spec: Resource, resource: str, pools: Mapping[str, Pool]) -> str | None:
    """The one that it selects. A step that takes any node is on the only priced one, if there is just one."""
    selector = spec.get("nodeSelector", {})
    candidates = {name: pool for name, pool in pools.items() if pool.gpu_resource == resource}
    for name, pool in candidates.items():
        if pool.node_selector and pool.node_selector.items() <= selector.items():
            return name
    takes_any_node = not (selector or spec.get("affinity", {}).get("nodeAffinity"))
    priced = [name for name, pool in candidates.items() if pool.price_per_gpu_hour]
    return priced[0] if takes_any_node and len(priced) == 1 else None


def _held_until(pod: Resource, since: datetime) -> datetime:
    status = pod["status"]
    if status.get("phase") not in ("Succeeded", "Failed"):
        return datetime.now(UTC)
    ends = (
        each["state"].get("terminated", {}).get("finishedAt") for each in status.get("containerStatuses", ())
    )
    return max([since, *(datetime.fromisoformat(end) for end in ends if end)])
