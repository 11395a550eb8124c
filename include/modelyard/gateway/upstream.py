"""The connections to the model servers."""

import itertools

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 3  # vLLM closes a connection after 5.
_REQUESTS_PER_CONNECTION = 32


def open_session() -> aiohttp.ClientSession:
    requests = itertools.count(1)

    async def send(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        # A Kubernetes Service balances connections, so ones that lasted for ever would pass a new pod by.
        if next(requests) % _REQUESTS_PER_CONNECTION == 0:
            request.headers["Connection"] = "close"
        try:
            return await handler(request)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
            return await handler(request)  # The server closed a kept connection just as we used it.

    return aiohttp.ClientSession(
        # The limits are each model's own: a shared one would let one model use up the others' connections.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        middlewares=[send],
    )
