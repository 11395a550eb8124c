"""Resuming an interrupted download. huggingface_hub and botocore retry only the request itself."""

import io
import logging
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, BinaryIO

from quantizer.errors import QuantizerError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

log = logging.getLogger(__name__)

TRIES_WITHOUT_PROGRESS = 3

Pieces = Generator[bytes, None, None]


class Interruption(QuantizerError):
    """The connection failed after the server had begun to answer."""


def resuming(request: Callable[[int], Pieces], start: int) -> BinaryIO:
    """A file over `request(offset)`, which is called again from the first missing byte when it fails."""
    return io.BufferedReader(_Resuming(request, start))


class _Resuming(io.RawIOBase):
    def __init__(self, request: Callable[[int], Pieces], start: int) -> None:
        self._request = request
        self._offset = start
        self._pieces = request(start)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if not self._unread:
            self._unread = memoryview(self._next_piece())
            self._offset += len(self._unread)
        target = memoryview(buffer)
        count = min(len(target), len(self._unread))
        target[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _next_piece(self, tries: int = TRIES_WITHOUT_PROGRESS) -> bytes:
        try:
            return next(self._pieces, b"")
        except Interruption as error:
            if not tries:
                raise
            log.warning("%s Resuming at byte %d.", error, self._offset)
        self._pieces = self._request(self._offset)
        return self._next_piece(tries - 1)

    def close(self) -> None:
        self._pieces.close()
        super().close()


def byte_range(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"
