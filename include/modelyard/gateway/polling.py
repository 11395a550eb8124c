"""One worker's copy of the routes, which it keeps up to date and goes on using when the database is down."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from modelyard.db.database import Database
from modelyard.db.route_changes import FRESH_SECONDS
from modelyard.gateway.threads import in_thread
from modelyard.traffic.table import RouteTable, announce_gateway, read_if_changed

log = logging.getLogger(__name__)

_POLL_SECONDS = FRESH_SECONDS / 3
_POLL_TIMEOUT_SECONDS = 10
_REREAD_SECONDS = 60  # Even at the same version, for rows that were edited by hand or restored.
PATIENCE_SECONDS = 2
"""How long requests wait for a late poll before the routes count as stale."""


class PolledRoutes:
    def __init__(
        self, database: Database, minimum: float | None, on_change: Callable[[RouteTable], None]
    ) -> None:
        self._database, self._minimum, self._on_change = database, minimum, on_change
        self.table = RouteTable()
        self._checked_at = self._read_at = time.monotonic()
        self.is_stale = False
        self._polled = asyncio.Event()

    @property
    def age(self) -> float:
        """Seconds since the start of the last poll that succeeded."""
        return time.monotonic() - self._checked_at

    async def start(self) -> None:
        await in_thread(partial(announce_gateway, self._database), 90, "The database")
        await self._poll()

    async def keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self._poll()
            except Exception as error:  # Whatever it is, the known routes stay in use.
                self._turn_stale(str(error).partition("\n")[0])

    async def until_fresh(self) -> None:
        """Wait until the table has each change that returned before now. As a rule, it has already."""
        needed = time.monotonic() - FRESH_SECONDS
        if self._checked_at >= needed or self.is_stale:
            return
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while self._checked_at < needed and not self.is_stale:
                    await self._polled.wait()
        except TimeoutError:
            self._turn_stale(f"The database did not answer within {PATIENCE_SECONDS} s.")

    async def _poll(self) -> None:
        began = time.monotonic()
        known = self.table.version if began - self._read_at < _REREAD_SECONDS else None
        read = partial(read_if_changed, self._database, self._minimum, known)
        if table := await in_thread(read, _POLL_TIMEOUT_SECONDS, "The database"):
            self.table, self._read_at = table, began
            self._on_change(table)
        if self.is_stale:
            log.warning("The routes are up to date again.")
        self._checked_at, self.is_stale = began, False
        self._wake_requests()

    def _turn_stale(self, cause: str) -> None:
        if not self.is_stale:
            log.warning("The routes are stale, and known models go on answering. %s", cause)
        self.is_stale = True
        self._wake_requests()

    def _wake_requests(self) -> None:
        self._polled.set()
        self._polled = asyncio.Event()
