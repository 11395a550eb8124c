"""Whether one weight is a copy of another: by a sample for inspection, and in full for a job."""

import contextlib

import numpy as np

from quantizer.checkpoint.headers import FLOATS, ITEM_BYTES, ComputedTensor
from quantizer.checkpoint.weights import Weight, WeightReader
from quantizer.floats import Bits, from_float32, to_float32
from quantizer.stores.base import OnBytes

GLANCE_ELEMENTS = 1024
FIRST_ROWS_ELEMENTS = 1 << 14
BLOCK_ELEMENTS = 1 << 18


def may_be_copy(one: Weight, other: Weight) -> bool:
    """From the headers and the values at either end. Only False is certain."""
    if one.update or other.update or one.shape != other.shape:
        return False
    if one.dtype != other.dtype and not (one.dtype in FLOATS and other.dtype in FLOATS):
        return False
    stored = (one.stored, other.stored)
    if not one.count or any(each.start is None or isinstance(each, ComputedTensor) for each in stored):
        return True
    count = min(GLANCE_ELEMENTS, one.count)
    return all(
        np.array_equal(_glance(one, first, count), _glance(other, first, count))
        for first in (0, one.count - count)
    )


def is_copy(one: Weight, other: Weight, on_bytes: OnBytes) -> bool:
    """For weights that passed `may_be_copy`. Reads both as far as their first difference."""
    with contextlib.closing(WeightReader([one])) as left, contextlib.closing(WeightReader([other])) as right:
        blocks = zip(left.blocks(one, BLOCK_ELEMENTS), right.blocks(other, BLOCK_ELEMENTS), strict=True)
        for block, counterpart in blocks:
            if not np.array_equal(_widened(block, one.dtype), _widened(counterpart, other.dtype)):
                return False
            on_bytes(block.nbytes)
    return True


def starts_as(weight: Weight, original: Weight) -> bool:
    """Whether the first rows of a float weight are those of `original`, which may have been saved in another type."""
    if weight.shape != original.shape:
        return False
    converted = from_float32(to_float32(_first_rows(original), original.dtype), weight.dtype)
    return np.array_equal(_first_rows(weight), converted)


def _first_rows(weight: Weight) -> Bits:
    with contextlib.closing(WeightReader([weight])) as reader:
        return next(reader.blocks(weight, FIRST_ROWS_ELEMENTS))


def _glance(weight: Weight, first: int, count: int) -> Bits:
    width = ITEM_BYTES[weight.dtype]
    start = (weight.stored.start or 0) + first * width
    data = weight.repo.files.read(weight.stored.file, start, start + count * width)
    return _widened(np.frombuffer(data, f"u{width}"), weight.dtype)


def _widened(bits: Bits, dtype: str) -> Bits:
    """PEFT may save a copy in a wider type. These are still bits, so a NaN equals its copy."""
    return to_float32(bits, dtype).view(np.uint32) if dtype in FLOATS else bits
