"""A quantized source as the float model that it stands for. Tensors are decoded while they are read."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from quantizer.checkpoint.families import LLAMA_LIKE
from quantizer.checkpoint.headers import FLOATS, ITEM_BYTES, ComputedTensor
from quantizer.checkpoint.quantized.formats import FINDERS, Packed, Undecodable
from quantizer.checkpoint.weights import NotFinite, Weight
from quantizer.errors import BadInput
from quantizer.floats import Floats, from_float32
from quantizer.schemes import SourceQuantization
from quantizer.stores.resuming import Pieces, resuming

KEY = "quantization_config"
STALE = "Removed: every weight is a plain float, as after merging a QLoRA adapter."
# What only a quantized layer has, besides the parts of its matrix.
COMPANION = re.compile(r".*[._](weight_shape|(input|output|activation|k|v|kv)_(global_)?(scale|zero_point))")
CUT_WITHIN_ROWS = re.compile(r".*\.(o_proj|out_proj|down_proj|w2)(\.weight)?")
CODE_DTYPES = ("U8", "I8", "I32", "U32", "F8_E4M3", "F8_E5M2")


@dataclass(frozen=True)
class Decoded:
    config: dict[str, Any]
    weights: dict[str, Weight]
    quantization: SourceQuantization | None  # None if the config only claimed one.


def decoded(config: dict[str, Any], weights: dict[str, Weight], source: str) -> Decoded | None:
    """None if the config states no quantization, or one that is unknown here."""
    text = inner if isinstance(inner := config.get("text_config"), dict) else {}
    if not isinstance(stated := config.get(KEY) or text.get(KEY), dict):
        return None
    plain = _without_key(config) | ({"text_config": _without_key(text)} if text else {})
    method = str(stated.get("quant_method", "bitsandbytes" if "load_in_8bit" in stated else None)).lower()
    has_codes = any(map(_holds_codes, weights.values()))
    if method == "bitsandbytes" and not has_codes:
        return Decoded(plain, weights, None)
    if method not in FINDERS:
        return None
    try:
        if not has_codes and not stated.get("transform_config"):
            return Decoded(plain, weights, None)
        found = list(FINDERS[method](weights, stated))
        floats = _floats(plain, weights, found)
    except Undecodable as error:
        raise _refusal(source, method, str(error)) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _refusal(source, method, f"its {KEY}") from None
    return Decoded(plain, floats, _described(method, found))


def _without_key(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != KEY}


def _holds_codes(weight: Weight) -> bool:
    # For FSDP, bitsandbytes stores its codes as floats, and only their scales give them away.
    return (weight.dtype in CODE_DTYPES and len(weight.shape) > 1) or weight.name.endswith(".absmax")


def _refusal(source: str, method: str, what: str) -> BadInput:
    return BadInput(
        f"{source} is already quantized ({method}), and {what} cannot be decoded. Name the original."
    )


def _floats(config: dict[str, Any], weights: dict[str, Weight], found: list[Packed]) -> dict[str, Weight]:
    used = {part.name for packed in found for part in packed.parts.values()}
    used |= {
        packed.name.removesuffix("weight") + "bias" for packed in found if _has_no_bias(config, packed.name)
    }
    kept = {
        name: weight for name, weight in weights.items() if name not in used and not COMPANION.fullmatch(name)
    }
    if left := next(filter(_holds_codes, kept.values()), None):
        raise Undecodable(left.name)
    # The type that the model computes in is that of its embeddings.
    largest = max((weight for weight in kept.values() if weight.dtype in FLOATS), key=lambda each: each.count)
    origin = max(weight.stored.file.size for weight in weights.values())
    for packed in found:
        origin += 1  # A gap, so that no stream is expected to run on into this one.
        codes, sides = packed.parts["codes"], packed.shape[::-1] if packed.transposed else packed.shape
        shape = (packed.stacked, *sides) if packed.stacked else sides
        stream = _Stream(packed, largest.dtype, origin, weights.get(f"{packed.name}_shape"))
        stored = ComputedTensor(packed.name, largest.dtype, shape, codes.stored.file, origin, stream.open)
        kept[packed.name] = Weight.of(codes.repo, stored)
        origin += stored.size
    return kept


def _has_no_bias(config: dict[str, Any], name: str) -> bool:
    """AutoGPTQ stores a bias of zeros for layers that have none."""
    if config.get("model_type") not in LLAMA_LIKE:
        return False
    if ".self_attn." not in name:
        return not config.get("mlp_bias")
    return not config.get("attention_bias") and (
        not config["model_type"].startswith("qwen2") or "o_proj" in name
    )


def _described(method: str, found: list[Packed]) -> SourceQuantization:
    is_fp4 = method == "compressed-tensors" and any(packed.parts["codes"].dtype == "U8" for packed in found)
    groups = [
        packed.shape[1] // packed.block[1]
        for packed in found
        if packed.block[1] < packed.shape[1] and method != "mxfp4" and CUT_WITHIN_ROWS.fullmatch(packed.name)
    ]
    return SourceQuantization(
        format="compressed-tensors-fp4" if is_fp4 else method,
        bits=max(packed.bits for packed in found),
        servable=all(packed.servable for packed in found),
        row_groups=math.gcd(*groups),
    )


@dataclass(frozen=True, eq=False)
class _Stream:
    packed: Packed
    dtype: str
    origin: int
    stated_shape: Weight | None

    def open(self, start: int) -> BinaryIO:
        return resuming(self._pieces, start)

    def _pieces(self, start: int) -> Pieces:
        first, skipped = divmod(start - self.origin, math.prod(self.packed.shape) * ITEM_BYTES[self.dtype])
        for expert in range(first, self.packed.stacked or 1):
            for values in self._matrix(expert):
                if not np.isfinite(values).all():
                    raise NotFinite(self.packed.parts["codes"])
                data = from_float32(np.ascontiguousarray(values), self.dtype).tobytes()
                if skipped < len(data):
                    yield data[skipped:]
                skipped = max(skipped - len(data), 0)

    def _matrix(self, expert: int) -> Iterator[Floats]:
        packed, codes = self.packed, self.packed.parts["codes"]
        parts = {
            key: _of_expert(part, expert) if packed.stacked else part for key, part in packed.parts.items()
        }
        try:
            if self.stated_shape and tuple(self.stated_shape.read()) != packed.shape:
                raise ValueError
            blocks = packed.load(parts).rows(packed.shape, packed.block)
            yield from [np.concatenate(list(blocks)).T] if packed.transposed else blocks
        except (IndexError, ValueError):
            raise BadInput(
                f"{codes.name} in {codes.repo.source} does not fit its groups, zero points or shape. "
                "Name the original model."
            ) from None


def _of_expert(part: Weight, expert: int) -> Weight:
    stored = part.stored.part(expert * part.size // part.shape[0], part.shape[1:])
    return replace(part, shape=stored.shape, stored=stored)
