"""The header of a safetensors file: eight bytes of length, then JSON that places each tensor."""

import json
import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from quantizer.errors import BadInput
from quantizer.stores.base import FileInfo, Files

FLOATS = ("BF16", "F16", "F32")
ITEM_BYTES = {
    **dict.fromkeys(["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"], 1),
    **dict.fromkeys(["BF16", "F16", "I16", "U16"], 2),
    **dict.fromkeys(["F32", "I32", "U32"], 4),
    **dict.fromkeys(["F64", "I64", "U64"], 8),
}
LONGEST_HEADER = 16 << 20  # Over 100,000 tensors. Parsed, JSON may take 30 times its size.
MOST_DIMENSIONS = 8
USUAL_HEADER = 32_768


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * ITEM_BYTES[self.dtype]

    @property
    def keeps_alignment(self) -> bool:
        """Whether a tensor of any type may follow this one."""
        return self.size % 8 == 0


@dataclass(frozen=True)
class StoredTensor(TensorSpec):
    file: FileInfo
    start: int | None  # None in a pickle, where only torch can find the bytes.
    skipped: int = field(default=0, kw_only=True)  # In a pickle: the bytes of the named tensor before these.

    def part(self, offset: int, shape: tuple[int, ...]) -> "StoredTensor":
        """The values of that shape which begin `offset` bytes into this tensor."""
        if self.start is None:
            return replace(self, shape=shape, skipped=self.skipped + offset)
        return replace(self, shape=shape, start=self.start + offset)


@dataclass(frozen=True)
class ComputedTensor(StoredTensor):
    """Its bytes are made from other tensors of `file`. They are counted from a `start` past that file's end."""

    open_at: Callable[[int], BinaryIO]


def read_header(files: Files, file: FileInfo) -> list[StoredTensor]:
    """The tensors of `file`, in the order of their bytes."""

    def broken(problem: str) -> BadInput:
        return BadInput(f"{file.name} in {files.url} {problem}. Upload or download it again.")

    head = files.read(file, 0, min(file.size, USUAL_HEADER)) if file.size else b""
    if head.startswith(b"version https://git-lfs"):
        raise BadInput(f"{file.name} in {files.url} is a Git LFS pointer, not weights. Run `git lfs pull`.")
    data_start = 8 + int.from_bytes(head[:8], "little")
    if data_start > file.size:
        raise broken("is truncated or is not a safetensors file")
    if data_start - 8 > LONGEST_HEADER:
        raise BadInput(
            f"The header of {file.name} in {files.url} is over the limit of {LONGEST_HEADER >> 20} MiB. "
            "Save the model again, in more shards."
        )
    if data_start > len(head):
        head += files.read(file, len(head), data_start)
    try:
        tensors, end = _parse(head[8:data_start], file, data_start)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise broken(f"has a damaged header ({error!s:.200})") from None
    if end > file.size:
        raise broken(f"is truncated: it has {file.size:,} of {end:,} bytes")
    return tensors


def _parse(text: bytes, file: FileInfo, data_start: int) -> tuple[list[StoredTensor], int]:
    entries = json.loads(text.decode())
    entries.pop("__metadata__", None)
    tensors, end = [], data_start
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        tensor = stored_tensor(name, entry["dtype"], entry["shape"], file, end)
        if entry["data_offsets"] != [end - data_start, end - data_start + tensor.size]:
            raise ValueError(f"the offsets of {name} do not fit its shape")
        tensors.append(tensor)
        end += tensor.size
    return tensors, end


def stored_tensor(
    name: object, dtype: object, shape: object, file: FileInfo, start: int | None
) -> StoredTensor:
    """From what a file says of a tensor. Raises a ValueError if no tensor could be like that."""
    if not isinstance(name, str) or not name.isprintable():
        raise ValueError("a tensor's name is not text")
    if not isinstance(dtype, str) or dtype not in ITEM_BYTES:
        raise ValueError(f"{name} has the type {reprlib.repr(dtype)}, which cannot be read here")
    if not (
        isinstance(shape, list | tuple)
        and len(shape) <= MOST_DIMENSIONS
        and all(type(side) is int and 0 <= side < 2**63 for side in shape)
        and math.prod(filter(None, shape)) < 2**60  # numpy multiplies the sides of an empty tensor too.
    ):
        raise ValueError(f"{name} has the shape {reprlib.repr(shape)}")
    return StoredTensor(name, dtype, tuple(shape), file, start)


def encode_header(tensors: Sequence[TensorSpec]) -> bytes:
    """The header for `tensors`, whose bytes follow in this order."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.size
        entries[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
