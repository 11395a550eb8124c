"""The stages that run in pods. A pod is built when its task runs, so Jinja never sees what a user wrote."""

import contextlib
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException
from kubernetes.client import ApiException, V1Pod

from modelyard.errors import ModelyardError
from modelyard.orchestration.operators import TOLD_TO_STOP, Recorded
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.api import Api
from modelyard.platforms.kubernetes.diagnosis import job_failure
from modelyard.platforms.kubernetes.settings import MAIN_CONTAINER
from modelyard.submissions.stages import TaskRun

POLL_SECONDS = 2


class PodOperator(Recorded, KubernetesPodOperator):
    """Runs a rendered pod, and fails with the pod's own cause."""

    ui_color = "#e3f2ec"

    def __init__(self, **kwargs: Any) -> None:
        house_defaults: dict[str, Any] = {
            "base_container_name": MAIN_CONTAINER,
            # Results come from the manifest or the log: XCom's sidecar needs pods/exec, and can hang.
            "do_xcom_push": False,
            "log_pod_spec_on_failure": False,
            "termination_message_policy": "FallbackToLogsOnError",
            "startup_check_interval_seconds": POLL_SECONDS,
        }
        super().__init__(**house_defaults | kwargs)
        self._failure: ModelyardError | None = None

    @cached_property
    def api(self) -> Api:
        return Api(self.installation.connections.kubernetes, self.installation.settings.kubernetes.namespace)

    def run_pod(self, context: Context, pod: Resource) -> None:
        self.api.check_pod(pod)
        self.full_pod_spec = PodGenerator.deserialize_model_dict(pod)
        with self.explaining_failure():
            super().perform(context)

    def push_result(self, context: Context, result: dict[str, Any]) -> None:
        context["ti"].xcom_push("return_value", result)

    @contextlib.contextmanager
    def explaining_failure(self) -> Iterator[None]:
        kubernetes = self.installation.settings.kubernetes
        self.kubernetes_conn_id = kubernetes.conn_id
        self.schedule_timeout_seconds = self.startup_timeout_seconds = kubernetes.schedule_timeout_seconds
        try:
            yield
        except (AirflowException, ApiException) as error:
            if self._failure:
                raise self._failure from error
            raise

    def examine(self, name: str) -> None:
        pod = self.api.pod(name)
        events = self.api.events(pod) if pod else []
        self._failure = job_failure(pod, events, self.schedule_timeout_seconds)

    def process_pod_deletion(self, pod: V1Pod, *, reraise: bool = True) -> bool:
        """The last moment at which the pod can say what happened to it."""
        with contextlib.suppress(ModelyardError):
            self.examine(_name(pod))
        return super().process_pod_deletion(pod, reraise=reraise)

    def convert_config_file_to_dict(self) -> None:
        """The provider would hand KUBECONFIG to the trigger, which fails if the connection names a file too."""


class QuantizePodOperator(PodOperator):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"deferrable": True, "logging_interval": 5} | kwargs)

    def perform(self, context: Context) -> None:
        from modelyard.pipeline import quantize

        job = self.job(context)
        planned = quantize.plan(self.installation, job)
        if not quantize.is_built(self.installation, job):
            self.run_pod(context, quantize.pod(self.installation.settings, planned))
        self.push_result(context, quantize.record(self.installation, job))

    def trigger_reentry(self, context: Context, event: dict[str, Any]) -> None:
        from modelyard.pipeline import quantize

        with self.explaining_failure():
            self.examine(event["name"])  # If the pod is gone, the provider never gets as far as deleting it.
            super().trigger_reentry(context, event)
        self.push_result(context, quantize.record(self.installation, self.job(context)))


class ProfilePodOperator(PodOperator):
    """It does not defer: it stays to save each level as it ends, and to give the GPU back if it is killed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"deferrable": False} | kwargs)
        self._job: TaskRun | None = None
        self._told_to_stop = False

    def perform(self, context: Context) -> None:
        from modelyard.measure.profiling import profiles
        from modelyard.pipeline import profile, profile_in_pod

        self._job = job = self.job(context)
        try:
            if not profiles.is_complete(self.installation.database, job):
                self.run_pod(context, profile_in_pod.pod(self.installation, job))
        except Exception:
            # Once `on_kill` has deleted the pod, the provider may or may not raise, and blames the pod.
            if not self._told_to_stop:
                raise
        finally:
            profile.delete_profiler(self.installation, job)
        if not profiles.is_complete(self.installation.database, job):
            raise ModelyardError(
                TOLD_TO_STOP if self._told_to_stop else "The sweep ended before it had finished."
            )
        self.push_result(context, profiles.metrics(self.installation.database, job))

    def await_pod_completion(self, pod: V1Pod) -> None:  # type: ignore[override]
        """The provider's log reader holds each line back until the next one, which is a whole level later."""
        from modelyard.pipeline import profile_in_pod

        assert self._job
        name, seen, running = _name(pod), 0, True
        while running:
            time.sleep(POLL_SECONDS)
            found = self.api.pod(name)
            running = found is not None and found["status"]["phase"] not in ("Succeeded", "Failed")
            *lines, _unfinished = self.api.log(name, MAIN_CONTAINER).split("\n")
            for line in lines[seen:]:
                self.log.info("%s", line)
                profile_in_pod.take_line(self.installation, self._job, line)
            seen = max(seen, len(lines))

    def on_kill(self) -> None:
        from modelyard.pipeline import profile

        self._told_to_stop = True
        if self._job:
            profile.delete_profiler(self.installation, self._job)
        super().on_kill()


def _name(pod: V1Pod) -> str:
    assert pod.metadata
    return str(pod.metadata.name)
