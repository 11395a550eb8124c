"""Wait for GPUs in the triggerer, so that a long queue holds no worker."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.operators import StageOperator

POLL_SECONDS = 5


class GpuCapacityTrigger(BaseTrigger):
    """Fires when the submission has its GPUs, has left the queue, or is past its deadline."""

    def __init__(self, submission_id: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.submission_id = submission_id

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"submission_id": self.submission_id}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        said, failure = "", None
        try:
            while cause := await asyncio.to_thread(self._obstacle):
                if cause != said:
                    self.log.info("%s", said := cause)
                await asyncio.sleep(POLL_SECONDS)
        except NonRetryableError as error:
            failure = str(error)
        yield TriggerEvent({"failure": failure})

    def _obstacle(self) -> str | None:
        from modelyard.pipeline.gpus import obstacle

        try:
            installation = (
                load_installation()
            )  # Each time, so that raising the cap helps those who already wait.
        except BadInput as error:  # A slip while doing so must not fail the whole queue.
            return str(error)
        try:
            return obstacle(installation, self.submission_id)
        except NonRetryableError:
            raise
        except ModelyardError as error:  # The database may be back long before the deadline.
            return str(error)
        finally:
            installation.close()


class GpuSensor(StageOperator, BaseSensorOperator):
    def perform(self, context: Context) -> None:
        if cause := self.call_work(context):
            self.log.info("%s", cause)
            self.defer(trigger=GpuCapacityTrigger(self.submission_id), method_name="execute_complete")

    def execute_complete(self, context: Context, event: dict[str, str | None]) -> None:
        if event["failure"]:
            raise NonRetryableError(event["failure"])
