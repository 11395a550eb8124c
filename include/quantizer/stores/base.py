"""The interface of a folder, an S3 prefix and a Hub repo."""

import contextlib
import fcntl
import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from quantizer.errors import QuantizerError

ARTIFACT_MARKER = "manifest.json"
MIRROR_MARKER = "mirror.json"
PIECE_BYTES = 1 << 20

Bytes = bytes | bytearray | memoryview
OnBytes = Callable[[int], None]


class MissingFile(QuantizerError):
    """The file is not there."""


@dataclass(frozen=True)
class FileInfo:
    name: str
    size: int
    version: str  # Changes when the content does: an ETag, an object id or a modification time.
    sha256: str | None = None

    def is_at(self, folder: Path) -> bool:
        """For a folder that holds only this version."""
        path = folder / self.name
        return os.access(path, os.R_OK) and path.stat().st_size == self.size


class Files(ABC):
    """Files to read. Names are relative and use forward slashes."""

    url: str
    cache_folder: Path | None = None  # Where other programs keep, and look for, copies of these files.

    @abstractmethod
    def list(self, *, recursive: bool = True) -> dict[str, FileInfo]: ...

    @abstractmethod
    def list_in(self, folder: str) -> dict[str, FileInfo]:
        """The files directly in a top-level folder, which need not exist."""

    @abstractmethod
    def open(self, file: str | FileInfo, start: int = 0, stop: int | None = None) -> BinaryIO:
        """Read from `start`, no further than `stop`. Given a FileInfo, fail if the file has changed since."""

    def cache(self, files: Iterable[FileInfo]) -> None:
        """Put `files` into `cache_folder`."""
        assert self.cache_folder
        for file in files:
            if not file.is_at(self.cache_folder):
                self.download(file, self.cache_folder / file.name)

    def checksum(self, file: FileInfo) -> str:
        """Identifies the content, at the lowest cost that this kind of place allows."""
        return file.version

    def read(self, file: str | FileInfo, start: int = 0, stop: int | None = None) -> bytes:
        with self.open(file, start, stop) as stream:
            return stream.read(-1 if stop is None else stop - start)

    def pieces(self, file: str | FileInfo, start: int = 0) -> Iterator[bytes]:
        with self.open(file, start) as stream:
            yield from iter(lambda: stream.read(PIECE_BYTES), b"")

    def sha256(self, file: str | FileInfo) -> str:
        digest = hashlib.sha256()
        for piece in self.pieces(file):
            digest.update(piece)
        return digest.hexdigest()

    def download(self, file: FileInfo, path: Path, on_bytes: OnBytes | None = None) -> Path:
        """Copy one file to `path`, which appears only when whole. Resumes a download that was killed."""
        tag = hashlib.sha256(file.version.encode()).hexdigest()[:8]
        partial = path.with_name(f".{path.name}.{tag}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(partial) as output:
            if path.exists() and path.stat().st_size == file.size:
                partial.unlink()
                return path
            output.seek(0)
            digest = hashlib.file_digest(output, "sha256")
            if output.tell() < file.size:
                for piece in self.pieces(file, output.tell()):
                    digest.update(piece)
                    output.write(piece)
                    if on_bytes:
                        on_bytes(len(piece))
            output.flush()
            if file.sha256 not in (None, digest.hexdigest()):
                partial.unlink()
                raise self.damaged(file)
            partial.replace(path)
        return path

    def damaged(self, file: FileInfo) -> QuantizerError:
        return QuantizerError(f"{file.name} from {self.url} does not match its checksum. Try again.")

    def changed(self, name: str) -> QuantizerError:
        return QuantizerError(
            f"{name} in {self.url} changed while it was read. Try again once nothing writes to it."
        )


class Writer(ABC):
    """A file on its way into a store. Nobody sees it before `commit`."""

    @abstractmethod
    def write(self, data: Bytes) -> None: ...

    @abstractmethod
    def commit(self, *, replace: bool) -> bool:
        """Publish the file. Without `replace` a file that is already there wins, and the answer is False."""

    @abstractmethod
    def discard(self) -> None:
        """Drop whatever is not published. Safe to repeat, and to call from another thread."""


class Store(Files):
    """Files to read and write."""

    def __init__(self) -> None:
        self._writers: set[Writer] = set()

    @abstractmethod
    def below(self, folder: str) -> "Store": ...

    @abstractmethod
    def _start(self, name: str, size: int) -> Writer: ...

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file if it is there."""

    @abstractmethod
    def half_written(self) -> set[str]:
        """Names for what `sweep` would remove."""

    @abstractmethod
    def sweep(self) -> None:
        """Remove the half-written files of every process, running or killed."""

    def list_in(self, folder: str) -> dict[str, FileInfo]:
        files = self.below(folder).list(recursive=False).values()
        return {f"{folder}/{file.name}": replace(file, name=f"{folder}/{file.name}") for file in files}

    @contextlib.contextmanager
    def create(self, name: str, size: int) -> Iterator[Writer]:
        writer = self._start(name, size)
        self._writers.add(writer)
        try:
            yield writer
        finally:
            writer.discard()
            self._writers.discard(writer)

    def write(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        with self.create(name, len(data)) as writer:
            writer.write(data)
            return writer.commit(replace=replace)

    def abandon(self) -> None:
        """Discard this process's unpublished files, for when their threads cannot be waited for."""
        for writer in self._writers.copy():
            writer.discard()

    def delete_each(self, names: Iterable[str]) -> None:
        """The marker goes first, so that an interrupted deletion leaves nothing that looks complete."""
        unwanted = set(names)
        markers = unwanted & {ARTIFACT_MARKER, MIRROR_MARKER}
        with ThreadPoolExecutor(8) as pool:
            for batch in (markers, unwanted - markers):
                tuple(pool.map(self.delete, batch))

    def delete_all(self) -> None:
        self.delete_each(self.list())
        self.sweep()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[io.BufferedRandom]:
    while True:
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # Whoever held the lock may have renamed or removed the file that we opened.
            if path.exists() and path.stat().st_ino == os.fstat(file.fileno()).st_ino:
                yield file
                return
