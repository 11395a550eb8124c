"""Small ranges of remote files, from large ones that are fetched before they are asked for."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

from quantizer.stores.base import FileInfo
from quantizer.stores.resuming import Pieces, resuming

BLOCK_BYTES = 8 << 20
BLOCKS_AHEAD = 2
# Room for each of a job's threads to read in two places. It bounds the memory, at 512 MiB.
KEPT_BLOCKS = 64
FETCHING_THREADS = 8

Open = Callable[[FileInfo, int, int], BinaryIO]


class ReadAhead:
    """A MoE has tens of thousands of small tensors, which are read in nearly the order of their bytes."""

    def __init__(self, open_range: Open) -> None:
        self._open_range = open_range
        self._blocks: OrderedDict[tuple[FileInfo, int], Future[bytes]] = OrderedDict()  # Oldest use first.
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(FETCHING_THREADS)

    def open(self, file: FileInfo, start: int, stop: int) -> BinaryIO:
        def pieces(offset: int) -> Pieces:
            while offset < stop:
                index, skipped = divmod(offset, BLOCK_BYTES)
                if not (piece := self._block(file, index)[skipped : skipped + stop - offset]):
                    return
                offset += len(piece)
                yield piece

        return resuming(pieces, start)

    def _block(self, file: FileInfo, index: int) -> bytes:
        last = min(index + BLOCKS_AHEAD, (file.size - 1) // BLOCK_BYTES)
        with self._lock:
            wanted, *_ = [self._started(file, each) for each in range(index, last + 1)]
            while len(self._blocks) > KEPT_BLOCKS:
                self._blocks.popitem(last=False)
        return wanted.result()

    def _started(self, file: FileInfo, index: int) -> Future[bytes]:
        if (file, index) not in self._blocks:
            self._blocks[file, index] = self._pool.submit(self._fetch, file, index * BLOCK_BYTES)
        self._blocks.move_to_end((file, index))
        return self._blocks[file, index]

    def _fetch(self, file: FileInfo, start: int) -> bytes:
        stop = min(start + BLOCK_BYTES, file.size)
        with self._open_range(file, start, stop) as stream:
            return stream.read(stop - start)
