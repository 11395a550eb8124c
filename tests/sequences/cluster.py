"""A stand-in for Kubernetes and the model servers, behind the product's own `KServe` and `Pods`.

Services start and go after a while. A quantize pod runs the real quantizer, and writes on for a while once it
is deleted.
"""

import contextlib
import copy
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from modelyard.adapters import catalog
from modelyard.db.tables import now
from modelyard.errors import ModelyardError, from_quantizer
from modelyard.platforms.kubernetes.inference_services import CATALOG
from modelyard.platforms.kubernetes.jobs import job_pod
from modelyard.platforms.kubernetes.pods import Pods
from quantizer import cli
from tests.on_cluster.harness.controller import POD_LABEL
from tests.support.scripted import classification, language_model

READY = [{"type": "Ready", "status": "True"}]
METRICS = "vllm:request_success_total 0\nvllm:num_requests_running 0\n"


class Terminated(KeyboardInterrupt):
    """As the quantizer meets a SIGTERM."""


class Cluster:
    """It has the methods of `platforms.kubernetes.api.Api` that those two call."""

    def __init__(self, turns, url, on_new_service):
        self.turns, self.url, self.on_new_service = turns, url, on_new_service
        self.objects, self.jobs, self.created = {}, {}, 0

    def service(self, name):
        self.turns.step()
        return copy.deepcopy(self.objects.get(name))

    def services(self, selector):
        self.turns.step()
        return copy.deepcopy(list(self.objects.values()))

    def apply_service(self, service):
        self.turns.step()
        if old := self.objects.get(name := service["metadata"]["name"]):
            old["spec"], old["metadata"] = service["spec"], old["metadata"] | service["metadata"]
            return
        self.created += 1
        service["metadata"]["uid"], self.objects[name] = self.created, service
        self.on_new_service(service)
        self._later(
            lambda: service.update(status={"conditions": READY, "address": {"url": f"{self.url}/{name}"}})
        )

    def scale_service(self, name, replicas):
        self.turns.step()
        if name in self.objects:
            self.objects[name]["spec"]["predictor"]["minReplicas"] = replicas

    def delete_service(self, name):
        self.turns.step()
        if (service := self.objects.get(name)) and "deletionTimestamp" not in service["metadata"]:
            service["metadata"]["deletionTimestamp"] = "now"
            self._later(lambda: self.objects.pop(name))

    def pods(self, selector):
        self.turns.step()
        label, _, name = selector.partition("=")
        return self._pods_of(name) if label == POD_LABEL else [pod for pod, _ in self.jobs.values()]

    def delete_pod(self, name):
        self.turns.step()
        pod, quantizer = self.jobs.get(name, (None, None))
        if pod and "deletionTimestamp" not in pod["metadata"]:
            pod["metadata"]["deletionTimestamp"] = "now"
            quantizer.send(Terminated(), after_steps=self.turns.random.randrange(10))
            quantizer.wakes_at = self.turns.count + self.turns.random.randrange(80)

    def run_pod(self, pod, arguments):
        """Wait for it, and return why it failed. It goes on if the task that waits is stopped."""
        self.turns.step()
        self.created += 1
        name, failures = f"quantize-{self.created}", []
        pod["metadata"]["name"], pod["status"] = name, {"startTime": now().isoformat()}

        def quantize():
            try:
                time.sleep(2)
                with from_quantizer():
                    cli._run(arguments)
            except ModelyardError as error:
                failures.append(error)
            except Terminated:
                failures.append(ModelyardError("The pod was deleted."))
            del self.jobs[name]

        self.jobs[name] = (pod, self.turns.start(quantize))
        while name in self.jobs:
            time.sleep(1)
        return next(iter(failures), None)

    def list(self, kinds):
        """For the audit, as the harness's cluster has it."""
        return [*self.objects.values(), *(pod for pod, _ in self.jobs.values() if "pods" in kinds)]

    def answering(self, name):
        service = self.objects.get(name, {})
        return service if "status" in service and "deletionTimestamp" not in service["metadata"] else None

    def _pods_of(self, name):
        if not (service := self.answering(name)):
            return []
        pod = {"metadata": service["metadata"], "status": {"phase": "Running", "conditions": READY}}
        return [pod] * service["spec"]["predictor"]["minReplicas"]

    def _later(self, change):
        self.turns.start(lambda: (time.sleep(3), change()))


class QuantizePods(Pods):
    """Does what the pod operator does on a cluster."""

    def __init__(self, cluster, installation):
        super().__init__(cluster, installation.id, installation.settings.pools)
        self.cluster, self.settings = cluster, installation.settings

    def run(self, job, on_line):
        if failure := self.cluster.run_pod(job_pod(self.settings, job), job.arguments):
            raise failure
        return b""


class ModelServers(ThreadingHTTPServer):
    """Every service, each below its name. One answers only while it runs, and only to the names that it has."""

    request_queue_size = 64
    token = "unused"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cluster = self.stores = None

    def answer(self, name, path, body):
        if not (service := self.cluster.answering(name)):
            return 503, "It does not run."
        if path in ("health", "metrics"):
            return 200, METRICS
        url = service["metadata"]["annotations"].get(CATALOG)
        if body["model"] != name and not (url and body["model"] in catalog.names(self.stores(url))):
            return 404, "It has no such model."
        if path == "classify":
            is_ranker = service["spec"]["predictor"]["containers"][0]["args"][0].endswith("ranker")
            return 200, classification([[1.0] if is_ranker else [5.0, -5.0]] * len(body["input"]))
        return 200, language_model(" Good morning.")(body)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, name, path = self.path.split("/", 2)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, content = self.server.answer(name, path, body)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_model_servers():
    with ModelServers() as servers:
        threading.Thread(target=servers.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield servers
        finally:
            servers.shutdown()
