"""Whether a pool's pods have a node to go to."""

from kubernetes.utils import parse_quantity

from modelyard.findings import Finding, Status
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.workloads import GIB, on_pool, resources, workload
from modelyard.settings.schema import Settings


def judge_pool(settings: Settings, target: str, nodes: list[Resource]) -> Finding:
    name, pool = f"pool {target}", settings.pool(target)
    smallest = {"resources": resources(pool, gpus=1, memory=GIB)}
    spec = workload(on_pool(settings.kubernetes, pool), {}, {}, smallest)["spec"]
    selector = spec.get("nodeSelector", {})
    needed = target in (*settings.default_targets, settings.reward_target, settings.family_friendly.target)
    matching = [node for node in nodes if selector.items() <= node["metadata"].get("labels", {}).items()]
    if not matching:
        # Never a failure: a pool may scale up from no nodes at all.
        status = Status.WARNING if needed else Status.SKIPPED
        remedy = f"To use it, add nodes or an autoscaler, or fix pools.{target}.node_selector."
        return Finding(name, status, _explain_absence(selector, nodes), remedy)
    obstacles = [_obstacle(node, target, pool.gpu_resource, spec) for node in matching]
    usable = [node for node, obstacle in zip(matching, obstacles, strict=True) if not obstacle]
    if not usable:
        problem, remedy = next(filter(None, obstacles))
        detail = f"No node with its labels takes its pods: {matching[0]['metadata']['name']} {problem}."
        return Finding(name, Status.FAILED if needed else Status.WARNING, detail, remedy)
    gpus = (
        f", with {sum(_gpus(node, pool.gpu_resource) for node in usable)} GPUs" if pool.gpu_resource else ""
    )
    return Finding(name, Status.OK, f"{len(usable)} of {len(nodes)} nodes can take its pods{gpus}.")


def _explain_absence(selector: dict[str, str], nodes: list[Resource]) -> str:
    wanted = ",".join(f"{key}={value}" for key, value in selector.items())
    labels = [label for node in nodes for label in node["metadata"].get("labels", {}).items()]
    near = sorted({f"{key}={value}" for key, value in labels if selector.get(key, value) != value})
    return f"No node has {wanted or 'joined'}." + (f" Nodes have {', '.join(near[:8])}." if near else "")


def _obstacle(
    node: Resource, target: str, gpu_resource: str | None, spec: Resource
) -> tuple[str, str] | None:
    tolerations = spec.get("tolerations", [])
    for taint in node["spec"].get("taints", []):
        if taint["effect"] == "PreferNoSchedule" or any(_tolerates(each, taint) for each in tolerations):
            continue
        # Kubernetes itself taints a node that is cordoned, not ready or short of memory.
        if taint["key"].startswith("node.kubernetes.io/"):
            return f"is marked {taint['key']}", "Repair or uncordon the node."
        return f"has the taint {taint['key']}", f"Tolerate it in pools.{target}.tolerations."
    if gpu_resource and not _gpus(node, gpu_resource):
        return f"offers no {gpu_resource}", "Install the GPU driver and its device plugin."
    # A node keeps a little for itself, so one of 4 cores takes no pod that asks for 4.
    asked = spec["containers"][0]["resources"]["requests"]["cpu"]
    if (cores := parse_quantity(node["status"]["allocatable"]["cpu"])) < parse_quantity(asked):
        problem = f"has {float(cores):g} cores for pods, and each asks for {asked}"
        return problem, f"Lower pools.{target}.cpus, or use larger nodes."
    return None


def _tolerates(toleration: Resource, taint: Resource) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")


def _gpus(node: Resource, gpu_resource: str | None) -> int:
    return int(node["status"].get("allocatable", {}).get(gpu_resource, 0))
