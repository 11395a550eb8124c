"""Continuous batching: a step advances every admitted prompt, and requests join and leave between steps."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

import torch

from modelyard.platforms.local.engine.decoders import Decoder
from modelyard.platforms.local.engine.generation import Delta, Generation
from modelyard.platforms.local.engine.metrics import Metrics
from modelyard.platforms.local.engine.protocol import MAX_SEQUENCES

Outcome = list[Delta] | Exception


def next_batch(waiting: list[Generation], prompt_tokens: int) -> list[Generation]:
    """In order of arrival. Prompts are read a little at a time, so that they stall nobody's stream."""
    batch, sequences = [], 0
    for generation in waiting:
        sequences += len(generation.live)
        if sequences > MAX_SEQUENCES:
            break
        if not generation.unread or prompt_tokens > 0:
            batch.append(generation)
            prompt_tokens -= generation.unread
    return batch


@torch.inference_mode()
def step(decoder: Decoder, batch: list[Generation]) -> list[Outcome]:
    feeds = [generation.feed() for generation in batch]
    try:
        all_logits = decoder.forward(feeds)
    except Exception as error:
        return [error] * len(batch)
    outcomes: list[Outcome] = []
    for generation, feed, logits in zip(batch, feeds, all_logits, strict=True):
        try:
            outcomes.append(generation.advance(feed, logits))
        except Exception as error:  # one request's failure must not fail the others
            outcomes.append(error)
    return outcomes


class Scheduler:
    """Steps run in one thread, which leaves the event loop free to answer."""

    def __init__(self, decoder: Decoder, metrics: Metrics) -> None:
        self._metrics = metrics
        self._decoder = decoder
        self._thread = ThreadPoolExecutor(1)
        self._listeners: dict[Generation, asyncio.Queue[Outcome]] = {}
        self._stepping: asyncio.Task[None] | None = None

    async def run(self, generations: list[Generation]) -> AsyncGenerator[list[Delta]]:
        """Each step's deltas, until every sample has ended. Closing this stops the work."""
        outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        samples = sum(len(generation.live) for generation in generations)
        self._listeners.update(dict.fromkeys(generations, outcomes))
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_until_idle())
        try:
            with self._metrics.counting(samples) as finish_reasons:
                while len(finish_reasons) < samples:
                    outcome = await outcomes.get()
                    if isinstance(outcome, Exception):
                        raise outcome
                    finish_reasons += [delta.finish_reason for delta in outcome if delta.finish_reason]
                    yield outcome
        finally:
            for generation in generations:
                self._listeners.pop(generation, None)

    async def _step_until_idle(self) -> None:
        while batch := next_batch(list(self._listeners), self._decoder.prompt_tokens_per_step):
            outcomes = await asyncio.wrap_future(self._thread.submit(step, self._decoder, batch))
            for generation, outcome in zip(batch, outcomes, strict=True):
                if listener := self._listeners.get(generation):
                    listener.put_nowait(outcome)
                    if isinstance(outcome, Exception) or not generation.live:
                        del self._listeners[generation]
