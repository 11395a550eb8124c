"""A model's server that streams, and that a test can hold, silence and take down."""

import asyncio
import contextlib
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

from modelyard.endpoint import Endpoint
from tests.support.scripted import completion
from tests.support.simulated_server import serving

HOLD = object()
"""Among the pieces: wait here until `release` is set."""
DIE = object()
"""Among the pieces: drop the connection."""


@dataclass
class StreamingServer:
    pieces: list
    status: int = 200
    is_silent: bool = False
    endpoint: Endpoint = None
    release: threading.Event = field(default_factory=threading.Event)
    bodies: list = field(default_factory=list)
    cancelled: int = 0

    async def health(self, _):
        await self._while(lambda: self.is_silent)
        return web.Response(status=self.status)

    async def complete(self, request):
        self.bodies.append(body := await request.json())
        try:
            await self._while(lambda: self.is_silent)
            if self.status != 200:
                return web.json_response({"error": {"message": "No healthy pod."}}, status=self.status)
            if body.get("stream"):
                return await self._stream(request)
            text = "".join([piece async for piece in self._made(request)])
            return web.json_response(completion(*[text] * body["n"]))
        except asyncio.CancelledError:
            self.cancelled += 1
            raise

    async def _stream(self, request):
        response, count = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), 0
        await response.prepare(request)
        async for piece in self._made(request):
            await response.write(_event(choices=[{"text": piece}]))
            count += 1
        await response.write(_event(choices=[{"text": "", "finish_reason": "length"}]))
        await response.write(_event(choices=[], usage={"completion_tokens": count}) + b"data: [DONE]\n\n")
        return response

    async def _made(self, request):
        for piece in self.pieces:
            if piece is HOLD:
                await self._while(lambda: not self.release.is_set())
            elif piece is DIE:
                request.transport.close()
                await asyncio.Event().wait()
            else:
                yield piece

    async def _while(self, condition):
        while condition():  # noqa: ASYNC110 (The test's thread changes it.)
            await asyncio.sleep(0.01)


def _event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


@contextlib.contextmanager
def streaming_server(*pieces):
    server = StreamingServer(list(pieces))
    with serving(server.complete, health=server.health) as url:
        server.endpoint = Endpoint(url, "streaming")
        yield server
