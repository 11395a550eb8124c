"""The routes, and the socket that they listen on."""

import asyncio
import sys
import time
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from modelyard.platforms.local.engine.access import access_control
from modelyard.platforms.local.engine.classify import Classifications
from modelyard.platforms.local.engine.completions import Completions
from modelyard.platforms.local.engine.loading import Loaded
from modelyard.platforms.local.engine.metrics import Metrics
from modelyard.platforms.local.engine.protocol import RequestError, as_request_error

MAX_BODY_BYTES = 8 * 2**20


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        failure = RequestError(
            f"{request.method} {request.path}: {error.text}", None, error.status, error.reason
        )
    except Exception as error:
        failure = as_request_error(error)
    return web.json_response(failure.body, status=failure.status)


def application(
    loaded: Loaded, name: str, *, token: str | None = None, on_loopback: bool = True
) -> web.Application:
    metrics = Metrics(name)
    card = {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "modelyard",
        "max_model_len": loaded.max_model_len,
    }

    async def health(_: web.Request) -> web.Response:
        return web.Response()

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [card]})

    async def counters(_: web.Request) -> web.Response:
        return web.Response(text=metrics.render())

    middlewares = [errors_as_json, access_control(token, on_loopback=on_loopback)]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/health", health)
    app.router.add_get("/metrics", counters)
    app.router.add_get("/v1/models", models)
    if loaded.is_classifier:
        app.router.add_post("/classify", Classifications(loaded, name, metrics).answer)
    else:
        app.router.add_post("/v1/completions", Completions(loaded, name, metrics).answer)
    return app


def publish(port: int, port_file: Path) -> None:
    draft = port_file.with_name(f"{port_file.name}.partial")
    draft.write_text(f"{port}\n")
    draft.replace(port_file)


async def serve(app: web.Application, host: str, port: int, port_file: Path | None) -> None:
    # Cancelling the handler of a client that has left is what stops its generation.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        port = runner.addresses[0][1]
        if port_file:
            publish(port, port_file)
        print(f"Listening on http://{host}:{port}", file=sys.stderr, flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
