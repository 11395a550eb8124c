"""What each kind of trained tensor in an adapter does to the rows of a weight."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from quantizer.checkpoint.weights import Merge, Update, Weight, WeightReader
from quantizer.floats import Floats, to_float32

SMALLEST_LENGTH = 1e-30


@dataclass(frozen=True)
class Lora:
    down: Weight
    up: Weight
    scale: float
    transposed: bool  # The weight is [input, output], as embeddings are.

    def merger(self) -> Merge:
        left, right = values_of(self.up) * np.float32(self.scale), values_of(self.down)
        if self.transposed:
            left, right = right.T, left.T
        return lambda values, rows: np.add(values, left[rows] @ right, out=values)


@dataclass(frozen=True)
class Dora:
    """LoRA, after which each output has a learned length."""

    lora: Lora
    lengths: Weight
    base: Weight

    def merger(self) -> Merge:
        add, lengths = self.lora.merger(), values_of(self.lengths).reshape(-1, 1)
        if self.lora.transposed:
            factors = (lengths.T / np.maximum(self._column_lengths(add), SMALLEST_LENGTH)).astype(np.float32)
            return lambda values, rows: add(values, rows) * factors

        def merge(values: Floats, rows: slice) -> Floats:
            values = add(values, rows)
            values *= lengths[rows] / np.maximum(
                np.linalg.norm(values, axis=1, keepdims=True), SMALLEST_LENGTH
            )
            return values

        return merge

    def _column_lengths(self, add: Merge) -> Floats:
        squares, row = np.zeros(self.base.shape[1]), 0
        with contextlib.closing(WeightReader([self.base])) as reader:
            for block in reader.blocks(self.base, 1 << 20):
                merged = add(to_float32(block, self.base.dtype), slice(row, row + len(block)))
                squares += np.square(merged).sum(axis=0)
                row += len(block)
        return np.sqrt(squares).astype(np.float32)


@dataclass(frozen=True)
class ExpertsLora:
    """One pair of factors for all of a layer's experts. Rows are counted through all experts' matrices."""

    down: Weight  # [expert * rank, input]
    up: Weight  # [output, rank * expert]
    scale: float
    transposed: bool
    experts: int
    grouped_by_expert: bool  # `up` is [output, expert * rank] instead.
    first_row: int = 0

    @property
    def height(self) -> int:
        return self.down.shape[1] if self.transposed else self.up.shape[0]

    def starting_at(self, expert: int, row: int) -> "ExpertsLora":
        return replace(self, first_row=expert * self.height + row)

    def merger(self) -> Merge:
        downs = _shared_values(self.down).reshape(self.experts, -1, self.down.shape[1])
        ups = _shared_values(self.up).reshape(self.up.shape[0], -1, self.experts)
        if self.grouped_by_expert:
            ups = ups.reshape(len(ups), self.experts, -1).swapaxes(1, 2)

        def merge(values: Floats, rows: slice) -> Floats:
            for expert, own, block in _by_expert(values, self.first_row + rows.start, self.height):
                left, right = ups[..., expert], downs[expert]
                if self.transposed:
                    left, right = right.T, left.T
                block += (left[own] * np.float32(self.scale)) @ right
            return values

        return merge


@dataclass(frozen=True)
class InRows:
    """Updates of their own for some of a tensor's rows: an expert's, or those of a matrix that is stored joined."""

    by_rows: Mapping[range, Update]

    def merger(self) -> Merge:
        mergers = {run: update.merger() for run, update in self.by_rows.items()}

        def merge(values: Floats, rows: slice) -> Floats:
            for run, merge_run in mergers.items():
                start, stop = max(run.start, rows.start), min(run.stop, rows.stop)
                if start < stop:
                    block = values[start - rows.start : stop - rows.start]
                    block[:] = merge_run(block, slice(start - run.start, stop - run.start))
            return values

        return merge


def _by_expert(values: Floats, first_row: int, height: int) -> Iterator[tuple[int, slice, Floats]]:
    """Each expert that has rows in `values`, which of its rows those are, and a view of them."""
    while len(values):
        expert, row = divmod(first_row, height)
        block, values = values[: height - row], values[height - row :]
        yield expert, slice(row, row + len(block)), block
        first_row += len(block)


@dataclass(frozen=True)
class AddedBias:
    bias: Weight
    scale: float

    def merger(self) -> Merge:
        added = values_of(self.bias).reshape(-1, 1) * np.float32(self.scale)
        return lambda values, rows: values + added[rows]


@dataclass(frozen=True)
class TrainedTokens:
    """PEFT calls these rows a delta, but they replace the embeddings' own."""

    trained: Weight
    tokens: tuple[int, ...]

    def merger(self) -> Merge:
        trained, tokens = values_of(self.trained), np.array(self.tokens)

        def merge(values: Floats, rows: slice) -> Floats:
            inside = (tokens >= rows.start) & (tokens < rows.stop)
            values[tokens[inside] - rows.start] = trained[inside]
            return values

        return merge


def values_of(weight: Weight) -> Floats:
    return to_float32(weight.read(), weight.dtype)


# Each expert's matrix needs the same two factors, and each thread works on another layer.
_shared_values = lru_cache(maxsize=32)(values_of)
