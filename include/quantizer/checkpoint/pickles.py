"""PyTorch's `.bin` files: a zip archive of raw storages and one pickle that describes the tensors."""

import collections
import io
import pickle
import pickletools
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from quantizer.checkpoint.headers import LONGEST_HEADER, StoredTensor, stored_tensor
from quantizer.errors import BadInput
from quantizer.stores.base import FileInfo, Files

STORAGE_DTYPES = {
    "BFloat16Storage": "BF16",
    "HalfStorage": "F16",
    "FloatStorage": "F32",
    "DoubleStorage": "F64",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
REMEDY = "Save the model again as safetensors."
_DAMAGE = (
    *(pickle.UnpicklingError, EOFError, ArithmeticError, AttributeError),
    *(LookupError, RuntimeError, TypeError, ValueError),
)


def read_pickle_header(files: Files, file: FileInfo) -> list[StoredTensor]:
    """Names, types and shapes, from a few ranges of the file and without torch."""
    try:
        with zipfile.ZipFile(io.BufferedReader(_Ranges(files, file), 1 << 16)) as archive:
            (entry,) = (entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl"))
            if entry.file_size > LONGEST_HEADER:
                raise ValueError(f"its list of tensors is over the limit of {LONGEST_HEADER >> 20} MiB")
            with archive.open(entry) as stream:
                described = _describe(stream.read(LONGEST_HEADER))
        tensors = [
            stored_tensor(name, dtype, shape, file, None) for name, (dtype, shape) in described.items()
        ]
    except (zipfile.BadZipFile, zlib.error):
        raise BadInput(f"{file.name} in {files.url} is truncated or older than torch 1.6. {REMEDY}") from None
    except _DAMAGE as error:
        raise BadInput(
            f"{file.name} in {files.url} is not plain weights ({error!s:.200}). {REMEDY}"
        ) from None
    # A view may repeat one number any number of times, and reading it would make them all.
    if claimed := next((tensor for tensor in tensors if tensor.size > file.size), None):
        raise BadInput(f"{claimed.name} is larger than {file.name} in {files.url}, which holds it. {REMEDY}")
    return tensors


def _describe(data: bytes) -> Any:
    # The unpickler allocates whatever a length or a memo's index claims. This walk checks lengths first.
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name.endswith("PUT") and (argument or 0) > len(data):
            raise ValueError("its memo is damaged")
    return _Describer(io.BytesIO(data)).load()


def open_pickled_tensor(path: Path, stored: StoredTensor) -> BinaryIO:
    """The bytes of one tensor, mapped from the file for as long as the stream lives."""
    import torch

    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=True)[stored.name]
    except (pickle.UnpicklingError, RuntimeError):
        raise BadInput(f"torch cannot read {path.name} as plain weights. {REMEDY}") from None
    data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return io.BufferedReader(_View(memoryview(data)[stored.skipped :]))


class _Describer(pickle.Unpickler):
    """Imports nothing: each name that a state dict may use has a stand-in, and any other is refused."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda dtype, _offset, shape, *_: (STORAGE_DTYPES[dtype], shape)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"it would run {module}.{name}")

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]


class _Ranges(io.RawIOBase):
    def __init__(self, files: Files, file: FileInfo) -> None:
        self._files, self._file, self._offset = files, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = max(offset + (0, self._offset, self._file.size)[whence], 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        stop = min(self._offset + len(buffer), self._file.size)
        data = self._files.read(self._file, self._offset, stop) if stop > self._offset else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


class _View(io.RawIOBase):
    """Unlike BytesIO, reads a buffer without copying all of it first."""

    def __init__(self, data: memoryview) -> None:
        self._unread = data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count
