"""Wait a limited time for a blocking call to the database or the storage."""

import _thread
import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from modelyard.errors import ModelyardError

Result = TypeVar("Result")


async def in_thread(call: Callable[[], Result], seconds: float, called: str) -> Result:
    """A thread for each call, so that one that hangs holds up neither another call nor the process's exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    _thread.start_new_thread(run, ())  # `Thread.start` would block the event loop until the thread has run.
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(future)
    except TimeoutError:
        raise ModelyardError(f"{called} did not answer within {seconds:g} s.") from None
