"""Settings, specs and pod statuses. The statuses are shaped like those that a real kubelet writes."""

from modelyard.platforms.interface import Owner, QuantizeJob, Role, ServiceSpec
from modelyard.platforms.kubernetes.inference_services import inference_service
from modelyard.platforms.kubernetes.jobs import quantize_pod
from modelyard.settings.schema import Settings

OWNER = Owner("0123abcd", "org-model_v1", "modelyard__org-model_v1", "manual__2026-01-01T00:00:00+00:00")
GIB = 2**30


def settings(pools=None, **kubernetes):
    kubernetes = {"image_registry": "registry.example.com/ml", "image_tag": "1"} | kubernetes
    return Settings.model_validate({"platform": "kubernetes", "kubernetes": kubernetes, "pools": pools or {}})


def service_spec(target="a100", **changes):
    fields = {
        "name": "org-model-v1",
        "role": Role.LIVE,
        "owner": OWNER,
        "target": target,
        "model": "s3://models/artifacts/w8a8-1",
        "context_length": 1088,
        "num_parameters": 12 * 10**9,
        "weight_bytes": 13 * GIB,
        "gpu_count": 0 if target == "cpu" else 1,
    }
    return ServiceSpec(**fields | changes)


def service(target="a100", given=None, **changes):
    given = given or settings()
    return inference_service(service_spec(target, **changes), given.kubernetes, given.pools[target])


def quantizer(target="a100", given=None, **changes):
    given = given or settings()
    job = {"owner": OWNER, "arguments": ["org/model", "s3://models/a"], "source_bytes": 24 * GIB}
    return quantize_pod(given, QuantizeJob(target=target, **job | changes))


def container(resource):
    return resource["spec"].get("predictor", resource["spec"])["containers"][0]


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def ended(code, message="", reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "message": message}}


RUNNING = {"running": {}}


def container_status(name, state, *, last=None, restarts=0, ready=False):
    status = {"name": name, "image": "registry.example.com/x:1", "restartCount": restarts, "ready": ready}
    return status | {"state": state, "lastState": last or {}}


def with_status(pod, phase, state=None, *, conditions=(), status=None, **details):
    ready = {"type": "Ready", "status": str(details.get("ready", False))}
    conditions = [*conditions, {"type": "PodScheduled", "status": "True"}, ready]
    containers = [container_status(container(pod)["name"], state, **details)] if state else []
    whole = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
    return pod | {"status": whole | (status or {})}
