"""Keeps streamed ranges in scratch files, so that a second pass need not fetch it again."""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO

from quantizer.stores.base import FileInfo, Files


class Spool:
    """Unlike a download, this makes nobody wait for a whole file: ranges arrive in any order."""

    def __init__(self, files: Files, folder: Path) -> None:
        self._files, self._folder = files, folder
        self._kept: dict[str, list[range]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def has(self, file: FileInfo, start: int, stop: int) -> bool:
        for span in sorted(self._kept.get(file.name, []).copy(), key=lambda span: span.start):
            if start in span:
                start = span.stop
        return start >= stop

    def open(self, file: FileInfo, start: int, stop: int) -> BinaryIO:
        kept, path = self._kept.setdefault(file.name, []), self._folder / file.name
        if not self.has(file, start, stop):
            return io.BufferedReader(_Tee(self._files.open(file, start, stop), path, start, kept))
        stream = path.open("rb")
        stream.seek(start)
        return stream


class _Tee(io.RawIOBase):
    def __init__(self, source: BinaryIO, path: Path, start: int, kept: list[range]) -> None:
        self._source, self._start, self._stop, self._kept = source, start, start, kept
        self._copy = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto(buffer)  # type: ignore[attr-defined]
        unwritten = memoryview(buffer)[:count]
        while unwritten:
            written = os.pwrite(self._copy, unwritten, self._stop)
            unwritten, self._stop = unwritten[written:], self._stop + written
        return count

    def close(self) -> None:
        if not self.closed:
            self._kept.append(range(self._start, self._stop))
            os.close(self._copy)
            self._source.close()
        super().close()
