"""A stand-in for KServe's controller and pod webhook, in Standard mode with a custom container.

It follows `pkg/apis/serving/v1beta1/inference_service_status.go` of KServe 0.20, including what misleads:
a service stays `Ready` through an update, and a pod without a node or an image is only `InProgress`.
"""

import contextlib
import copy
import json
import threading

from kubernetes.client import ApiException, CoreV1Api, CustomObjectsApi

from tests.on_cluster.harness import storage_initializer
from tests.on_cluster.harness.admin import NAMESPACE

SERVICES = ("serving.kserve.io", "v1beta1", NAMESPACE, "inferenceservices")
DEPLOYMENTS = ("apps", "v1", NAMESPACE, "deployments")
POD_LABEL = "serving.kserve.io/inferenceservice"


class Controller:
    def __init__(self, client, ingress, initializer_image=None):
        """With no `initializer_image`, the cluster has one image, over which pods mount our code."""
        self.objects, self.core, self.ingress = CustomObjectsApi(client), CoreV1Api(client), ingress
        self.initializer_image = initializer_image
        self.applied = {}
        self.holds = lambda service: False  # Tests may keep a service from starting.

    def reconcile(self):
        for service in self.objects.list_namespaced_custom_object(*SERVICES)["items"]:
            if "deletionTimestamp" not in service["metadata"] and not self.holds(service):
                try:
                    self.report(service, self.deploy(service))
                except ApiException as error:
                    if error.status not in (404, 409):  # It was changed or deleted meanwhile.
                        raise

    def deploy(self, service):
        metadata = service["metadata"]
        name, version = f"{metadata['name']}-predictor", (metadata["generation"], metadata["labels"])
        if self.applied.get(metadata["uid"]) != version:
            self.objects.patch_namespaced_custom_object(
                *DEPLOYMENTS,
                name,
                deployment(name, service, self.storage_variables(service), self.initializer_image),
                field_manager="kserve",
                field_validation="Strict",
                _content_type="application/apply-patch+yaml",
            )
            self.applied[metadata["uid"]] = version
        return self.objects.get_namespaced_custom_object(*DEPLOYMENTS, name)

    def storage_variables(self, service):
        name = service["spec"]["predictor"]["serviceAccountName"]
        return storage_initializer.credentials(self.core, name)

    def report(self, service, deployment):
        name = service["metadata"]["name"]
        answer = self.core.list_namespaced_pod(
            NAMESPACE, label_selector=f"{POD_LABEL}={name}", _preload_content=False
        )
        pods = sorted(json.loads(answer.data)["items"], key=lambda pod: pod["metadata"]["creationTimestamp"])
        predictor = predictor_condition(deployment)
        status = {
            "observedGeneration": deployment.get("status", {}).get("observedGeneration", 0),
            "conditions": [
                {"type": "IngressReady", "status": "True"},
                predictor | {"type": "PredictorReady"},
                predictor | {"type": "Ready"},
            ],
            "modelStatus": model_status(pods[-1] if pods else {}, predictor["status"] == "True"),
            "url": f"{self.ingress.url}/{name}",
        }
        # There is no DNS and no kube-proxy, so a pod's address stands in for the Service's.
        if addresses := [pod["status"]["podIP"] for pod in pods if is_serving(pod)]:
            status["address"] = {"url": f"http://{addresses[-1]}:8080"}
            if service["metadata"]["labels"].get("networking.kserve.io/visibility") != "cluster-local":
                self.ingress.routes[name] = [f"http://{address}:8080" for address in addresses]
        if status != service.get("status"):
            self.objects.replace_namespaced_custom_object_status(
                *SERVICES, name, service | {"status": status}
            )


def deployment(name, service, storage_variables, initializer_image=None):
    metadata, pod = service["metadata"], copy.deepcopy(service["spec"]["predictor"])
    replicas, _ = pod.pop("minReplicas"), pod.pop("maxReplicas")
    strategy = {"strategy": pod.pop("deploymentStrategy")} if "deploymentStrategy" in pod else {}
    if not initializer_image:
        for sidecar in pod.get("initContainers", []):
            sidecar["image"] = pod["containers"][0]["image"]
    storage_initializer.inject(pod, storage_variables, initializer_image)
    labels = metadata["labels"] | {POD_LABEL: metadata["name"], "app": f"isvc.{name}"}
    owner = {key: service[key] for key in ("apiVersion", "kind")} | {
        key: metadata[key] for key in ("name", "uid")
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name,
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        },
        "spec": {
            "replicas": replicas,
            **strategy,
            "selector": {"matchLabels": {"app": labels["app"]}},
            "template": {"metadata": {"labels": labels, "annotations": metadata["annotations"]}, "spec": pod},
        },
    }


def predictor_condition(deployment):
    conditions = {found["type"]: found for found in deployment.get("status", {}).get("conditions", [])}
    if failure := conditions.get("ReplicaFailure"):
        return {"status": "False", "reason": failure["reason"], "message": failure["message"]}
    available = conditions.get("Available", {"status": "Unknown"})
    return {key: available[key] for key in ("status", "reason", "message") if key in available}


def model_status(pod, ready):
    status = pod.get("status", {})
    for container in status.get("initContainerStatuses", []) + (
        [] if ready else status.get("containerStatuses", [])
    ):
        looping = container["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff"
        ended = container["lastState" if looping else "state"].get("terminated", {})
        if looping or ended.get("reason") == "Error":
            failure = {
                "reason": "ModelLoadFailed",
                "message": ended.get("message", ""),
                "exitCode": ended["exitCode"],
            }
            return {"transitionStatus": "BlockedByFailedLoad", "lastFailureInfo": failure}
    return {"transitionStatus": "UpToDate" if ready else "InProgress"}


def is_serving(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]


@contextlib.contextmanager
def running_controller(client, ingress, initializer_image=None):
    controller, stop = Controller(client, ingress, initializer_image), threading.Event()

    def keep_reconciling():
        while not stop.wait(0.5):
            controller.reconcile()

    thread = threading.Thread(target=keep_reconciling, daemon=True)
    thread.start()
    try:
        yield controller
    finally:
        stop.set()
        thread.join()
