"""The two small servers of `gateway_speed`: a model that answers at once, and a bare relay."""

import asyncio
import json
import sys

import aiohttp
import uvloop
from aiohttp import web

TEXT = "Yes, there is some rye left."
LOGPROBS = {"token_logprobs": [-1.0] * 8, "text_offset": [0, 3, 4, 10, 13, 18, 22, 27]}
USAGE = {"prompt_tokens": 30, "completion_tokens": 8, "total_tokens": 38}
HEAD = {"id": "0", "created": 0, "model": "model"}


def answering(choice, piece):
    """A stream gets one piece and then stays open."""
    whole = json.dumps(HEAD | {"choices": [{"index": 0, "finish_reason": "stop"} | choice], "usage": USAGE})
    event = f"data: {json.dumps(HEAD | {'choices': [{'index': 0} | piece]})}\n\n".encode()

    async def answer(request):
        if not (await request.json()).get("stream"):
            return web.json_response(text=whole)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event)
        await asyncio.Event().wait()
        return response

    return answer


def model():
    app, message = web.Application(), {"role": "assistant", "content": TEXT}
    app.router.add_post("/v1/completions", answering({"text": TEXT, "logprobs": LOGPROBS}, {"text": TEXT}))
    app.router.add_post("/v1/chat/completions", answering({"message": message}, {"delta": message}))
    return app


async def relay(upstream):
    session = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def forward(request):
        async with session.post(request.path, data=await request.read()) as answer:
            if answer.content_type != "text/event-stream":
                return web.Response(body=await answer.read(), content_type=answer.content_type)
            response = web.StreamResponse(headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", forward)
    return app


if __name__ == "__main__":
    port, loop, *upstream = sys.argv[1:]
    web.run_app(
        relay(*upstream) if upstream else model(),
        host="127.0.0.1",
        port=int(port),
        loop=uvloop.new_event_loop() if loop == "uvloop" else None,
        backlog=2048,
        access_log=None,
        handler_cancellation=True,
        print=None,
    )
