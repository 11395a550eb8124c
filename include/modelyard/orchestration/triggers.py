"""What the sensors wait for, in the triggerer."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle.gpu_queue import ask_for_gpus
from modelyard.orchestration.hooks import load_installation
from modelyard.platforms.interface import State
from modelyard.services.services import Readiness

POLL_SECONDS = 5


class GpuCapacityTrigger(BaseTrigger):
    """Fires when the submission has its GPUs, has left the queue, or is past its deadline."""

    def __init__(self, submission_id: str, since: float | None = None) -> None:
        """A stop after `since` ends the wait, also if a redeploy has followed it."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.submission_id = submission_id
        self.since = since

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"submission_id": self.submission_id, "since": self.since}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        logged, failure = "", None
        try:
            while cause := await asyncio.to_thread(self._ask):
                if cause != logged:
                    self.log.info("%s", logged := cause)
                await asyncio.sleep(POLL_SECONDS)
        except NonRetryableError as error:
            failure = str(error)
        yield TriggerEvent({"failure": failure})

    def _ask(self) -> str | None:
        try:
            installation = load_installation()  # Each time, so that raising the cap helps those who wait.
        except BadInput as error:  # A typo while doing so must not fail the whole queue.
            return str(error)
        with contextlib.closing(installation):
            try:
                since = datetime.fromtimestamp(self.since, UTC) if self.since else None
                return ask_for_gpus(installation.database, self.submission_id, installation.settings, since)
            except NonRetryableError:
                raise
            except ModelyardError as error:  # The database may be back long before the deadline.
                return str(error)


class InferenceServiceTrigger(BaseTrigger):
    """Fires when the services are ready, when one has failed or gone, or at the deadline."""

    def __init__(self, names: list[str], deadline: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names = names
        self.deadline = deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"names": self.names, "deadline": self.deadline}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        logged = ""
        with contextlib.closing(await asyncio.to_thread(load_installation)) as installation:
            while True:
                found, pause = await asyncio.to_thread(self._look, installation)
                if found.settled or time.time() > self.deadline:
                    break
                if found.detail != logged:
                    self.log.info("%s", logged := found.detail)
                await asyncio.sleep(pause)
        yield TriggerEvent({"state": found.state.value, "detail": found.detail})

    def _look(self, installation: Installation) -> tuple[Readiness, float]:
        """The services' state, and the seconds until the next look."""
        try:
            services = installation.services
            return services.readiness(self.names), services.running.poll_seconds
        except NonRetryableError as error:
            return Readiness(State.FAILED, str(error)), 0
        except ModelyardError as error:  # The cluster or the database may be back before the deadline.
            return Readiness(State.STARTING, str(error)), POLL_SECONDS
