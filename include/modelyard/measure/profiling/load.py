"""The closed loop: a fixed number of requests in flight, each followed at once by the next."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

# A server that fails at once would otherwise be asked thousands of times a second.
PAUSE_AFTER_ERROR = 0.05
LAG_PROBE = 0.002


@dataclass(frozen=True, slots=True)
class Reply:
    """One request's outcome. Times are seconds since it was sent; token counts are the server's."""

    latency: float
    error: str | None = None
    first_token: float | None = None
    token_gap: float | None = None
    input_tokens: int | None = None
    output_tokens: float | None = None
    cached_tokens: int | None = None


Send = Callable[[], Awaitable[Reply]]


@dataclass(frozen=True)
class Counted:
    """The counted requests, in the order they were sent."""

    batch_size: int
    replies: list[Reply]
    # How long they kept their senders busy, the client's own work included.
    sender_seconds: float
    # How late the client's event loop ran, on average.
    lag: float


class ClosedLoop:
    """Holds one concurrency after another. The server is not emptied in between, which saves a wave."""

    def __init__(self, send: Send) -> None:
        self._send = send
        # Senders of the last level, each waiting for one last, uncounted reply.
        self._finishing: set[asyncio.Task[None]] = set()

    async def hold(self, batch_size: int, samples: int, *, seconds: float) -> Counted:
        """Keep `batch_size` requests in flight until `samples` are counted, or `seconds` have passed.

        A sender's first request meets a server that is still filling and is not counted. The load stays
        on until the last counted request is back, and the requests that keep it on are not counted either.
        Whether a request counts is decided before it is sent, so slow ones count as often as quick ones.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        counted: dict[int, Reply] = {}
        lags: list[float] = []
        issued, sender_seconds = 0, 0.0

        def wants_more() -> bool:
            return issued < samples and (issued < batch_size or loop.time() < deadline)

        async def sender(predecessor: asyncio.Task[None] | None) -> None:
            nonlocal issued, sender_seconds
            if predecessor:
                await predecessor
            elif batch_size > 1:
                await self._request()
            while wants_more() or len(counted) < issued:
                began = loop.time()
                number = issued if wants_more() else None
                issued += number is not None
                loop.call_later(LAG_PROBE, lambda due: lags.append(loop.time() - due), began + LAG_PROBE)
                reply = await self._request()
                if number is not None:
                    counted[number] = reply
                    sender_seconds += loop.time() - began

        await self.drain(down_to=batch_size)
        predecessors = [*self._finishing, *[None] * (batch_size - len(self._finishing))]
        self._finishing = {asyncio.create_task(sender(predecessor)) for predecessor in predecessors}
        # No sender ends before every counted request is back.
        await self.drain(down_to=batch_size - 1)
        replies = [counted[number] for number in sorted(counted)]
        return Counted(batch_size, replies, sender_seconds, statistics.fmean(lags or [0]))

    async def drain(self, *, down_to: int = 0) -> None:
        while len(self._finishing) > down_to:
            ended, self._finishing = await asyncio.wait(self._finishing, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()

    async def cancel(self) -> None:
        for task in self._finishing:
            task.cancel()
        await asyncio.gather(*self._finishing, return_exceptions=True)

    async def _request(self) -> Reply:
        reply = await self._send()
        if reply.error:
            await asyncio.sleep(PAUSE_AFTER_ERROR)
        return reply
