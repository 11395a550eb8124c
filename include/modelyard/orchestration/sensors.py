"""The graph's two waits. Both defer to the triggerer, so that a long one holds no worker."""

import time
from datetime import timedelta

from airflow.sdk import BaseSensorOperator, Context

from modelyard.errors import NonRetryableError
from modelyard.orchestration.defaults import LONG
from modelyard.orchestration.stage import StageOperator
from modelyard.orchestration.triggers import GpuCapacityTrigger, InferenceServiceTrigger
from modelyard.platforms.interface import State
from modelyard.services.services import Readiness
from modelyard.submissions.stages import TaskRun


class GpuCapacitySensor(StageOperator, BaseSensorOperator):
    default_task_id = "wait_for_gpus"
    # Airflow counts the deferral against this timeout, so the wait's own deadline has to come first.
    default_timeout = timedelta(days=366)

    def call(self, task: TaskRun) -> None:
        from modelyard.pipeline.wait_for_gpus import wait_for_gpus

        since = time.time()
        if cause := wait_for_gpus(self.installation, task):
            self.log.info("%s", cause)
            self.defer(trigger=GpuCapacityTrigger(self.submission_id, since), method_name="execute_complete")

    def execute_complete(self, context: Context, event: dict[str, str | None]) -> None:
        if event["failure"]:
            raise NonRetryableError(event["failure"])


class InferenceServiceSensor(StageOperator, BaseSensorOperator):
    """Starts the services again if they are gone, and fails early on a terminal state."""

    default_task_id = "wait_ready"
    default_timeout = LONG

    def call(self, task: TaskRun) -> None:
        from modelyard.pipeline.deploy import deploy

        names = deploy(self.installation, task)
        timeout = self.installation.services.ready_timeout(names)
        found = self.installation.services.readiness(names)
        self.log.info("%s", found.detail)
        if not found.settled:
            self.defer(
                trigger=InferenceServiceTrigger(names, time.time() + timeout), method_name="execute_complete"
            )
        found.require_ready(timeout)

    def execute_complete(self, context: Context, event: dict[str, str]) -> None:
        from modelyard.lifecycle.restore import services_of

        self.log.info("%s", event["detail"])
        found = Readiness(State(event["state"]), event["detail"])
        # Worked out again, since `dag.test()` drops the arguments of a deferral.
        services = self.installation.services
        found.require_ready(services.ready_timeout(services_of(services, self.submission_id)))
