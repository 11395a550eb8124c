"""The engine's application on a loopback port, and its decoding loop without one."""

import asyncio
import re
import threading
from contextlib import contextmanager

import httpx
from aiohttp import web

from modelyard.platforms.local.engine.decoders import decoder_for
from modelyard.platforms.local.engine.generation import Generation
from modelyard.platforms.local.engine.protocol import CompletionRequest
from modelyard.platforms.local.engine.scheduler import next_batch, step
from modelyard.platforms.local.engine.server import application


@contextmanager
def serving(loaded, **options):
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(application(loaded, "tiny", **options), handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def counters(client):
    text = client.get("/metrics").text
    finished = re.findall(
        r'^vllm:request_success_total{.*finished_reason="(\w+)"} (\d+)$', text, re.MULTILINE
    )
    [running] = re.findall(r'^vllm:num_requests_running{.*model_name="tiny"} (\d+)$', text, re.MULTILINE)
    return {"running": int(running)} | {reason: int(count) for reason, count in finished}


def generate(loaded, *requests, prompt_tokens_per_step=None):
    """For each request, each sample's token ids and logprobs. The requests run together."""
    decoder = decoder_for(loaded.model, loaded.max_model_len)
    decoder.prompt_tokens_per_step = prompt_tokens_per_step or decoder.prompt_tokens_per_step
    generations = [
        Generation(request["prompt"], CompletionRequest(**request, logprobs=0), loaded, decoder)
        for request in requests
    ]
    results = {generation: [(sample.tokens, []) for sample in generation.live] for generation in generations}
    while batch := next_batch([each for each in generations if each.live], decoder.prompt_tokens_per_step):
        for generation, outcome in zip(batch, step(decoder, batch), strict=True):
            if isinstance(outcome, Exception):
                raise outcome
            for delta in outcome:
                results[generation][delta.index][1].append(delta.logprobs[0].value)
    return list(results.values())
