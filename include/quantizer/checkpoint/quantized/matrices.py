"""Decoding one matrix. Every format comes down to (code - zero) * scale, with both shared by a block."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from quantizer.checkpoint.quantized.numbers import FP4, Integers, as_floats, unpacked
from quantizer.checkpoint.weights import Weight
from quantizer.floats import Floats

BLOCK_ELEMENTS = 1 << 19
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # Where each of eight neighbouring outputs lies in their word.

Parts = Mapping[str, Weight]


@dataclass
class Grid:
    """A matrix's tensors in memory, as [output, input]."""

    codes: Callable[[slice], Floats | Integers]
    scales: Floats
    zeros: Floats | Integers | None = None
    groups: Integers | None = None  # Of each column, where they are not in order.

    def rows(self, shape: tuple[int, int], block: tuple[int, int]) -> Iterator[Floats]:
        height, width = shape
        columns = np.arange(width) // block[1] if self.groups is None else self.groups
        step = max(BLOCK_ELEMENTS // width, 1)
        for first in range(0, height, step):
            rows = np.arange(first, min(first + step, height)) // block[0]
            values = self.codes(slice(first, first + step))[:, :width].astype(np.float32)
            if self.zeros is not None:
                values -= self.zeros[rows].take(columns, axis=1)
            values *= self.scales[rows].take(columns, axis=1)
            yield values


def scaled(parts: Parts) -> Grid:
    """FP8 or int8 codes, a byte each."""
    codes, dtype = parts["codes"].read(), parts["codes"].dtype
    zeros = _grid(parts["zeros"]) if "zeros" in parts else None
    return Grid(lambda rows: as_floats(codes[rows], dtype), _grid(parts["scales"]), zeros, _groups(parts))


def packed_integers(parts: Parts, bits: int) -> Grid:
    """compressed-tensors adds half the range to signed codes, and packs zero points along the outputs."""
    words, scales, middle = parts["codes"].read(), _grid(parts["scales"]), 1 << (bits - 1)
    if "zeros" not in parts:
        zeros = np.full_like(scales, middle)
    elif parts["zeros"].dtype == "I32":
        zeros = unpacked(parts["zeros"].read().T, bits).T
    else:
        zeros = _grid(parts["zeros"]) + np.float32(middle)
    return Grid(lambda rows: unpacked(words[rows], bits), scales, zeros, _groups(parts))


def packed_floats(parts: Parts) -> Grid:
    """MXFP4 and NVFP4."""
    pairs, scales = parts["codes"].read(), _grid(parts["scales"])
    if "global_scale" in parts:
        scales = scales / _grid(parts["global_scale"])
    return Grid(lambda rows: FP4[unpacked(pairs.reshape(len(pairs), -1)[rows], 4)], scales)


def awq(parts: Parts) -> Grid:
    def outputs(part: str) -> Integers:
        codes = unpacked(parts[part].read(), 4)
        return codes.reshape(len(codes), -1, 8)[..., AWQ_ORDER].reshape(len(codes), -1).T

    codes = outputs("codes")
    return Grid(lambda rows: codes[rows], _grid(parts["scales"]).T, outputs("zeros"))


def gptq(parts: Parts, bits: int, zeros_are_one_less: bool) -> Grid:
    words = parts["codes"].read().T
    zeros = (unpacked(parts["zeros"].read(), bits).T + np.uint8(zeros_are_one_less)) & ((1 << bits) - 1)
    return Grid(lambda rows: unpacked(words[rows], bits), _grid(parts["scales"]).T, zeros, _groups(parts))


def _grid(part: Weight) -> Floats:
    values = as_floats(part.read().reshape(-1), part.dtype)
    return values.reshape(part.shape[0] if part.shape else 1, -1)


def _groups(parts: Parts) -> Integers | None:
    return parts["groups"].read() if "groups" in parts else None
