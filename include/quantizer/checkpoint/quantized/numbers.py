"""The number formats and the packing that quantized checkpoints use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantizer.floats import Bits, Floats, to_float32

Integers = NDArray[Any]


def _small_floats(exponent_bits: int, fraction_bits: int) -> Floats:
    """The value of each code of a format with a sign and no infinity."""
    exponent, fraction = np.divmod(np.arange(1 << (exponent_bits + fraction_bits)), 1 << fraction_bits)
    bias = (1 << (exponent_bits - 1)) - 1
    sizes = (fraction / (1 << fraction_bits) + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([sizes, -sizes]).astype(np.float32)


FP4 = _small_floats(2, 1)
FP8 = _small_floats(4, 3)
FP8[[0x7F, 0xFF]] = np.nan
POWERS_OF_TWO = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
BYTE_VALUES = {
    "F8_E4M3": FP8,
    "F8_E8M0": POWERS_OF_TWO,
    "U8": POWERS_OF_TWO,  # How scales were stored before safetensors had that type.
    "I8": np.arange(256).astype(np.int8).astype(np.float32),
}


def as_floats(bits: Bits, dtype: str) -> Floats:
    return BYTE_VALUES[dtype][bits] if dtype in BYTE_VALUES else to_float32(bits, dtype)


def unpacked(words: Bits, bits: int) -> Integers:
    """The unsigned codes of 2, 4 or 8 bits along the last axis, lowest bits first."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    codes = (octets[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return codes.reshape(*words.shape[:-1], -1)
