"""Runs a sweep: warm up, then measure the levels that the search asks for."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.client import connect
from modelyard.measure.profiling.levels import summarize
from modelyard.measure.profiling.load import ClosedLoop, Reply
from modelyard.measure.profiling.open_files import OpenFiles
from modelyard.measure.profiling.prompts import Prompts
from modelyard.measure.profiling.report import build_profile
from modelyard.measure.profiling.results import Level, Profile
from modelyard.measure.profiling.search import next_step
from modelyard.measure.profiling.settings import Sweep, Workload

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Server(Protocol):
    async def warm_up(self) -> None: ...

    async def send(self) -> Reply: ...


def run_sweep(
    endpoint: Endpoint,
    tokenizer: "PreTrainedTokenizerBase",
    workload: Workload,
    sweep: Sweep,
    *,
    done: Sequence[Level] = (),
    on_level: Callable[[Level], None] = lambda level: None,
) -> Profile:
    """Profile a server. Save what `on_level` is given, and pass it all back as `done` to resume."""
    prompts = Prompts(tokenizer, workload.input_tokens)
    files = OpenFiles()
    files.allow(max(sweep.batches or [1]))

    async def over_http() -> Profile:
        async with connect(endpoint, prompts, workload, request_timeout=sweep.request_timeout) as client:
            return await measure(
                client, workload, sweep, done=done, on_level=on_level, allow_files=files.allow
            )

    return asyncio.run(over_http())


async def measure(
    server: Server,
    workload: Workload,
    sweep: Sweep,
    *,
    done: Sequence[Level] = (),
    on_level: Callable[[Level], None] = lambda level: None,
    allow_files: Callable[[int], None] = lambda batch_size: None,
) -> Profile:
    clock = asyncio.get_running_loop().time
    levels, load = list(done), ClosedLoop(server.send)
    try:
        while step := next_step(levels, sweep):
            allow_files(step.batch_size)
            began, cpu_began = clock(), time.thread_time()
            if len(levels) == len(done):
                await server.warm_up()
            left = sweep.max_seconds - sum(level.seconds for level in levels) - (clock() - began)
            counted = await load.hold(step.batch_size, step.samples, seconds=left)
            seconds = clock() - began
            client_cpu = (time.thread_time() - cpu_began) / seconds
            level = summarize(counted, best_of=workload.best_of, seconds=seconds, client_cpu=client_cpu)
            if level.overloaded or counted.replies[-1].error:
                await load.drain()
                # Raises if the server is gone rather than busy, so that an outage is not saved as a level.
                await server.warm_up()
            levels.append(level)
            on_level(level)
        await load.drain()
    finally:
        await load.cancel()
    return build_profile(levels, sweep, workload)
