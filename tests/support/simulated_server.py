"""A model server whose latency follows a given curve: over loopback HTTP, or in virtual time."""

import asyncio
import contextlib
import heapq
import itertools
import json
import random
import selectors
import threading
from dataclasses import dataclass, field

from aiohttp import web

from modelyard.measure.profiling.load import Reply

# Mean latency by concurrency of a 12B model, from two of Chaiverse's public submission pages.
A100 = {
    1: 1.913982208967209,
    3: 2.811207271814346,
    5: 3.6860023605823518,
    6: 4.079384409189224,
    8: 5.008737410306931,
    10: 5.907668904066086,
}
L40S = {
    1: 1.0972948622703553,
    5: 2.0363546085357664,
    10: 3.225634039640427,
    15: 4.561030340194702,
    20: 5.948644164800644,
}
PREFILL_SHARE = 0.25


@dataclass(frozen=True)
class Curve:
    """Straight lines through a table's points, the last of which goes on for ever."""

    table: dict
    scale: float = 1.0

    def __call__(self, concurrency):
        segments = list(itertools.pairwise(sorted(self.table.items())))
        (x0, y0), (x1, y1) = next((s for s in segments if concurrency <= s[1][0]), segments[-1])
        return self.scale * (y0 + (y1 - y0) * (concurrency - x0) / (x1 - x0))

    def throughput_at(self, target):
        """The truth, by bisection, so that it shares nothing with the code under test."""
        if self(1) > target:
            return None
        low, high = 1.0, 1e6
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if self(middle) < target else (low, middle)
        return low / target


class Gpu:
    """Shares itself among the requests in flight: each advances by 1 / curve(their number) a second.

    So a server that is filling or emptying is quicker than a full one, as a real one is.
    """

    def __init__(self, curve, noise=0.0, seed=0):
        self.curve, self.noise, self.random = curve, noise, random.Random(seed)
        self.in_flight = self.most_in_flight = 0
        self._progress = self._updated = 0.0
        self._waiting, self._order, self._timer = [], itertools.count(), None

    @contextlib.contextmanager
    def request(self):
        """Gives a function that waits until a share of the request's work is done."""
        self._advance(+1)
        start, work = self._progress, max(0.1, self.random.gauss(1, self.noise))
        try:
            yield lambda share: self._reach(start + share * work)
        finally:
            self._advance(-1)

    def _reach(self, progress):
        future = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (progress, next(self._order), future))
        self._advance()
        return future

    def _advance(self, arrivals=0):
        loop = asyncio.get_running_loop()
        now = loop.time()
        if self.in_flight:
            self._progress += (now - self._updated) / self.curve(self.in_flight)
        self._updated = now
        self.in_flight += arrivals
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        while self._waiting and self._waiting[0][0] <= self._progress + 1e-7:
            if not (future := heapq.heappop(self._waiting)[2]).done():
                future.set_result(None)
        if self._timer:
            self._timer.cancel()
        if self._waiting:
            wait = (self._waiting[0][0] - self._progress) * self.curve(max(1, self.in_flight))
            self._timer = loop.call_later(wait, self._advance)


@dataclass
class VirtualServer:
    """Stands where the profiler's HTTP client does. It refuses requests beyond `capacity`."""

    gpu: Gpu
    capacity: float = float("inf")
    seconds: float = 0.0

    async def warm_up(self):
        await self.send()

    async def send(self):
        if self.gpu.in_flight >= self.capacity:
            return Reply(0.0, error="HTTP 429: busy")
        clock = asyncio.get_running_loop().time
        began = clock()
        with self.gpu.request() as reach:
            await reach(1)
        self.seconds = clock()
        return Reply(clock() - began, input_tokens=1024, output_tokens=64)


class _SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


def in_virtual_time(coroutine):
    """Run a coroutine on a loop whose clock starts at 0 and jumps over every wait."""
    selector = _SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with contextlib.closing(loop):
        return loop.run_until_complete(coroutine)


@dataclass
class HttpServer:
    """Speaks `/v1/completions`. The fields after `gpu` are the ways in which real servers differ."""

    gpu: Gpu
    tokenizer: object = None
    api_key: str | None = None
    streams: bool = True
    reports_usage: bool = True
    ignores_n: bool = False
    stops_after: int | None = None
    extra_prompt_tokens: int = 0
    cached_tokens: int = 0
    refused_fields: tuple = ()
    # Given a request's number, from 1: None, an HTTP status, "cut", "error", "garbage" or "hang".
    fault: object = lambda number: None
    url: str = ""
    bodies: list = field(default_factory=list)

    async def complete(self, request):
        body = await request.json()
        self.bodies.append(body)
        fault = self.fault(len(self.bodies))
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if refused := [name for name in self.refused_fields if name in body]:
            return web.json_response({"error": f"Unknown parameter: {refused[0]}"}, status=400)
        if isinstance(fault, int):
            return web.json_response({"error": "out of memory"}, status=fault)
        if fault == "hang":
            await asyncio.Event().wait()
        choices = 1 if self.ignores_n else body.get("n", 1)
        tokens = self.stops_after or body["max_tokens"]
        usage = self._usage(body["prompt"], choices * tokens)
        with self.gpu.request() as reach:
            if self.streams and body.get("stream"):
                return await self._stream(request, reach, choices, tokens, usage, fault)
            await reach(1)
            return web.json_response({"choices": _choices(choices, " a" * tokens, "length"), "usage": usage})

    async def _stream(self, request, reach, choices, tokens, usage, fault):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for token in range(1, tokens + 1):
            await reach(1 - (1 - PREFILL_SHARE) * (tokens - token) / max(1, tokens - 1))
            step = _choices(choices, " a", "length" if token == tokens else None)
            await response.write(b"".join(_event(choices=[choice]) for choice in step))
            if fault:
                endings = {"cut": b"", "error": _event(error="engine died"), "garbage": b"data: <html>\n\n"}
                await response.write(endings[fault])
                return response
        await response.write(_event(choices=[], usage=usage) + b"data: [DONE]\n\n")
        return response

    def _usage(self, prompt, generated):
        if not self.reports_usage:
            return None
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode(prompt) if self.tokenizer else prompt.split()
        read = len(prompt) + self.extra_prompt_tokens
        counts = {"prompt_tokens": read, "completion_tokens": generated, "total_tokens": read + generated}
        return counts | {"prompt_tokens_details": {"cached_tokens": self.cached_tokens}}


def _choices(count, text, finish_reason):
    return [{"index": index, "text": text, "finish_reason": finish_reason} for index in range(count)]


def _event(**fields):
    return f"data: {json.dumps({'id': 'cmpl-0', 'object': 'text_completion', **fields})}\n\n".encode()


@contextlib.contextmanager
def running_server(curve, *, noise=0.0, seed=0, host="127.0.0.1", **behaviour):
    """An `HttpServer` on a thread of its own. `curve` gives the latency at a concurrency."""
    server = HttpServer(Gpu(curve, noise, seed), **behaviour)
    with serving(server.complete, host) as server.url:
        yield server


@contextlib.contextmanager
def serving(complete, host="127.0.0.1", health=None):
    """Answers `/v1/completions` with an aiohttp handler, and gives the base URL."""
    app = web.Application()
    app.router.add_post("/v1/completions", complete)
    if health:
        app.router.add_get("/health", health)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, host, 0, backlog=1024).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://{host}:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
