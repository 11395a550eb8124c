"""A model's tensors, read a block of rows at a time and with any adapter merged in."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Protocol

import numpy as np

from quantizer.checkpoint.headers import FLOATS, ITEM_BYTES, StoredTensor, TensorSpec
from quantizer.checkpoint.repo import Repo
from quantizer.errors import BadInput
from quantizer.floats import Bits, Floats, all_finite, from_float32, to_float32

# From a block of rows and their place in the tensor to the rows that replace them.
Merge = Callable[[Floats, slice], Floats]


class Update(Protocol):
    def merger(self) -> Merge: ...


@dataclass(frozen=True)
class Transposed:
    """Some columns of a stored matrix, as rows."""

    matrix: "Weight"
    columns: range


@dataclass(frozen=True)
class Weight(TensorSpec):
    repo: Repo
    stored: StoredTensor
    update: Update | None = None
    transposed: Transposed | None = None

    @classmethod
    def of(cls, repo: Repo, stored: StoredTensor, name: str | None = None) -> "Weight":
        return cls(name or stored.name, stored.dtype, stored.shape, repo, stored)

    def read(self) -> Bits:
        with contextlib.closing(WeightReader([self])) as reader:
            return reader.whole(self)

    def require_finite(self, block: Bits) -> None:
        if self.dtype not in FLOATS or not block.size or all_finite(block, self.dtype):
            return
        # A single number may be a bound that is not set, as in Gemma 4's towers.
        if self.shape or np.isnan(to_float32(block, self.dtype)).any():
            raise NotFinite(self)


class NotFinite(BadInput):
    def __init__(self, weight: Weight) -> None:
        super().__init__(
            f"{weight.name} in {weight.repo.source} holds NaN or infinite values: its training or merge "
            "diverged. Name an earlier checkpoint."
        )


class WeightReader:
    """Reads neighbouring tensors through one stream, so that a shard costs one request."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self._stream: BinaryIO | None = None
        self._position: tuple[object, ...] = ()
        self._matrices: dict[StoredTensor, Bits] = {}  # The last one that was read to be transposed.
        # Where the run of adjoining tensors that starts at each place ends.
        self._stops: dict[tuple[object, ...], int] = {}
        for weight in reversed(weights):
            if (start := weight.stored.start) is not None:
                size = (weight.transposed.matrix if weight.transposed else weight).size
                self._stops[_place(weight, 0)] = self._stops.get(_place(weight, size), start + size)

    def whole(self, weight: Weight) -> Bits:
        whole = np.empty(weight.count, f"u{ITEM_BYTES[weight.dtype]}")
        filled = 0
        for block in self.blocks(weight, 1 << 20):
            whole[filled : filled + block.size] = block.ravel()
            filled += block.size
        weight.require_finite(whole)
        return whole.reshape(weight.shape)

    def blocks(self, weight: Weight, elements: int) -> Iterator[Bits]:
        """Whole rows, about `elements` at a time. Each block is overwritten by the next."""
        if not weight.count:
            return
        if weight.transposed:
            yield from self._columns(weight.transposed, elements)
            return
        stream = self._stream_at(weight)
        width = weight.shape[-1] if len(weight.shape) > 1 else 1
        height = weight.count // width
        buffer = np.empty((min(max(elements // width, 1), height), width), f"u{ITEM_BYTES[weight.dtype]}")
        merge = weight.update.merger() if weight.update else None
        for row in range(0, height, len(buffer)):
            block = buffer[: height - row]
            if stream.readinto(block) != block.nbytes:  # type: ignore[attr-defined]
                raise weight.repo.files.changed(weight.stored.file.name)
            if merge:
                merged = merge(to_float32(block, weight.dtype), slice(row, row + len(block)))
                block = from_float32(merged, weight.dtype)
            yield block
        self._position = _place(weight, weight.size)

    def _columns(self, part: Transposed, elements: int) -> Iterator[Bits]:
        if part.matrix.stored not in self._matrices:
            self._matrices.clear()
            self._matrices[part.matrix.stored] = self.whole(part.matrix)
        rows = self._matrices[part.matrix.stored].T[part.columns.start : part.columns.stop]
        height = max(elements // rows.shape[1], 1)
        for row in range(0, len(rows), height):
            yield np.ascontiguousarray(rows[row : row + height])

    def _stream_at(self, weight: Weight) -> BinaryIO:
        place = _place(weight, 0)
        if not self._stream or weight.stored.start is None or place != self._position:
            self.close()
            self._stream = weight.repo.open_tensor(weight.stored, self._stops.get(place))
        self._position = ()
        return self._stream

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None


def _place(weight: Weight, offset: int) -> tuple[object, ...]:
    return weight.repo, weight.stored.file.name, (weight.stored.start or 0) + offset
