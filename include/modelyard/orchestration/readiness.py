"""Wait for services in the triggerer, so that a slow start holds no worker."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.operators import StageOperator
from modelyard.platforms.interface import State


class ServicesSettled(BaseTrigger):
    """Fires when the services are ready, when one has failed or gone, or at the deadline."""

    def __init__(self, names: list[str], deadline: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names = names
        self.deadline = deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"names": self.names, "deadline": self.deadline}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        from modelyard.pipeline.services import Readiness, poll_seconds, readiness

        installation, said = await asyncio.to_thread(load_installation), ""
        try:
            while True:
                try:
                    found = await asyncio.to_thread(lambda: readiness(installation.serving, self.names))
                except NonRetryableError as error:
                    found = Readiness(State.FAILED, str(error))
                except ModelyardError as error:  # The API server may be back before the deadline.
                    found = Readiness(State.STARTING, str(error))
                if found.settled or time.time() > self.deadline:
                    break
                if found.detail != said:
                    self.log.info("%s", said := found.detail)
                await asyncio.sleep(poll_seconds(installation))
        finally:
            installation.close()
        yield TriggerEvent({"state": found.state.value, "detail": found.detail})


class ReadySensor(StageOperator, BaseSensorOperator):
    """Its `work` starts the services if they are gone, and names them. Fails early on a terminal state."""

    def perform(self, context: Context) -> None:
        from modelyard.pipeline.services import readiness

        names = self.call_work(context)
        timeout = self.installation.settings.ready_timeout_seconds
        found = readiness(self.installation.serving, names)
        self.log.info("%s", found.detail)
        if not found.settled:
            self.defer(trigger=ServicesSettled(names, time.time() + timeout), method_name="execute_complete")
        found.require_ready(timeout)

    def execute_complete(self, context: Context, event: dict[str, str]) -> None:
        from modelyard.pipeline.services import Readiness

        self.log.info("%s", event["detail"])
        Readiness(State(event["state"]), event["detail"]).require_ready(
            self.installation.settings.ready_timeout_seconds
        )
