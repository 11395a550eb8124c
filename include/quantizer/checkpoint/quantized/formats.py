"""Which of a checkpoint's tensors make up each quantized matrix, from their names and shapes alone."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.quantized import matrices
from quantizer.checkpoint.quantized.matrices import Grid, Parts
from quantizer.checkpoint.quantized.numbers import BYTE_VALUES
from quantizer.checkpoint.weights import Weight

Weights = Mapping[str, Weight]
Config = Mapping[str, Any]
WHOLE_BYTE_BITS = (2, 4, 8)


class Undecodable(Exception):
    """Holds what it is that cannot be decoded."""


@dataclass(frozen=True)
class Packed:
    name: str  # Of the float tensor.
    parts: Parts
    load: Callable[[Parts], Grid]
    bits: int
    shape: tuple[int, int]  # [output, input]
    block: tuple[int, int]  # The rows and columns that share a scale.
    stacked: int = 0  # The number of experts, if every part has them as its first axis.
    transposed: bool = False  # The float tensor is [input, output].
    servable: bool = True  # Whether vLLM has a kernel for this variant.


def find_fp8(weights: Weights, config: Config) -> Iterator[Packed]:
    for name, codes in weights.items():
        if codes.dtype == "F8_E4M3" and len(codes.shape) > 1:
            scales = "_scale_inv" if f"{name}_scale_inv" in weights else "_scale"
            yield _scaled(
                name, _parts(weights, name, codes="", scales=scales), [config.get("weight_block_size")]
            )


def find_mxfp4(weights: Weights, _config: Config) -> Iterator[Packed]:
    for name in _stems(weights, "_blocks"):
        parts = _parts(weights, name, codes="_blocks", scales="_scales")
        codes, scales = parts["codes"], parts["scales"]
        _require(codes.dtype == "U8" and len(scales.shape) == 3 and codes.shape == (*scales.shape, 16), codes)
        experts, rows, groups = scales.shape
        yield Packed(
            name, parts, matrices.packed_floats, 4, (rows, 32 * groups), (1, 32), experts, transposed=True
        )


def find_awq(weights: Weights, config: Config) -> Iterator[Packed]:
    if str(version := config.get("version") or "gemm").lower() != "gemm":
        raise Undecodable(f"the {version} layout")
    for module in _stems(weights, ".qweight"):
        parts = _parts(weights, module, codes=".qweight", scales=".scales", zeros=".qzeros")
        (inputs, words), (groups, outputs) = _sides(parts["codes"], "I32"), _sides(parts["scales"], *FLOATS)
        _require(outputs == 8 * words and _sides(parts["zeros"], "I32") == (groups, words), parts["codes"])
        block = _block(parts["scales"], (outputs, inputs), (outputs, groups), [])
        yield Packed(f"{module}.weight", parts, matrices.awq, 4, (outputs, inputs), block)


def find_gptq(weights: Weights, config: Config) -> Iterator[Packed]:
    layout = config.get("checkpoint_format") or config.get("format") or "gptq"
    if layout not in ("gptq", "gptq_v2"):
        raise Undecodable(f"the {layout} layout")
    is_reordered = config.get("desc_act") and config.get("group_size") != -1
    for module in _stems(weights, ".qweight"):
        parts = _parts(weights, module, codes=".qweight", scales=".scales", zeros=".qzeros")
        parts |= _present(weights, module, groups=".g_idx")
        (words, outputs), (groups, _) = _sides(parts["codes"], "I32"), _sides(parts["scales"], *FLOATS)
        bits = 32 * _sides(parts["zeros"], "I32")[1] // outputs
        if bits not in WHOLE_BYTE_BITS:
            raise Undecodable(f"{bits} bits")
        _require(parts["scales"].shape[1] == outputs and parts["zeros"].shape[0] == groups, parts["codes"])
        shape = (outputs, 32 * words // bits)
        block = _block(parts["scales"], shape, (outputs, groups), [[1, config.get("group_size")]])
        load = partial(matrices.gptq, bits=bits, zeros_are_one_less=layout == "gptq")
        servable = bits > 2 and bool(config.get("sym", True)) and layout == "gptq" and not is_reordered
        yield Packed(f"{module}.weight", parts, load, bits, shape, block, servable=servable)


def find_compressed_tensors(weights: Weights, config: Config) -> Iterator[Packed]:
    if config.get("transform_config"):
        raise Undecodable("its transform_config")
    groups = [group for group in config["config_groups"].values() if group.get("weights")]
    blocks = [group["weights"].get("block_structure") for group in groups]
    for name in _stems(weights, "_scale"):
        if not name.endswith(".weight"):
            continue
        parts = _parts(weights, name, codes="_packed" if f"{name}_packed" in weights else "", scales="_scale")
        parts |= _present(weights, name, zeros="_zero_point", groups="_g_idx", global_scale="_global_scale")
        if parts["codes"].dtype == "I32":
            packed = _packed_integers(name, parts, groups)
        elif parts["codes"].dtype == "U8":
            rows, pairs = _sides(parts["codes"], "U8")
            _require(all(group["weights"]["num_bits"] in (4, 8) for group in groups), parts["codes"])
            block = _block(parts["scales"], (rows, 2 * pairs), parts["scales"].shape, [])
            packed = Packed(name, parts, matrices.packed_floats, 4, (rows, 2 * pairs), block)
        else:
            packed = _scaled(name, parts, blocks)
        yield replace(packed, servable=False) if "groups" in parts else packed


def _packed_integers(name: str, parts: Parts, groups: list[Config]) -> Packed:
    """Its group in the config is the one that fits its shapes, which spares us matching their targets."""
    (rows, words), scales = _sides(parts["codes"], "I32"), _sides(parts["scales"], *FLOATS)
    fitting = [
        group
        for group in groups
        if (numbers := group["weights"])["type"] == "int"
        and group.get("format") in (None, "pack-quantized")
        and (numbers.get("symmetric", True) or "zeros" in parts)
        and (
            32 * words == numbers["num_bits"] * size * scales[1]
            if (size := _group_size(numbers))
            else scales[1] == 1
        )
    ]
    widths = {group["weights"]["num_bits"] for group in fitting}
    _require(len(widths) == 1, parts["codes"])
    if (bits := widths.pop()) not in WHOLE_BYTE_BITS:
        raise Undecodable(f"{bits} bits")
    shape, load = (rows, 32 * words // bits), partial(matrices.packed_integers, bits=bits)
    servable = bits > 2 and not any(group.get("input_activations") for group in fitting)
    return Packed(
        name, parts, load, bits, shape, _block(parts["scales"], shape, scales, []), servable=servable
    )


def _group_size(numbers: Config) -> int:
    return max(int(numbers.get("group_size") or 0), 0)


def _scaled(name: str, parts: Parts, blocks: list[Any]) -> Packed:
    codes, scales = parts["codes"], parts["scales"]
    experts = codes.shape[0] if len(codes.shape) == 3 else 0
    _require(codes.dtype in ("F8_E4M3", "I8") and len(codes.shape) in (2, 3), codes)
    _require(not experts or scales.shape[:1] == (experts,), scales)
    shape = (codes.shape[-2], codes.shape[-1])
    block = _block(scales, shape, scales.shape[1:] if experts else scales.shape, blocks)
    return Packed(name, parts, matrices.scaled, 8, shape, block, experts)


def _block(
    scales: Weight, shape: tuple[int, int], grid: tuple[int, ...], stated: list[Any]
) -> tuple[int, int]:
    """The last block of a side may be short, and then only the config can tell the size."""
    _require(len(grid) <= 2 and scales.count > 0 and scales.dtype in (*FLOATS, *BYTE_VALUES), scales)
    counts = (*grid, 1, 1)[:2]
    even = [side // count for side, count in zip(shape, counts, strict=True)]
    for block in (*stated, even):
        match block:
            case [int(rows), int(columns)] if rows > 0 and columns > 0:
                if (-(-shape[0] // rows), -(-shape[1] // columns)) == counts:
                    return rows, columns
    raise _misshapen(scales)


def _stems(weights: Weights, ending: str) -> list[str]:
    return [name.removesuffix(ending) for name in weights if name.endswith(ending)]


def _present(weights: Weights, stem: str, **endings: str) -> dict[str, Weight]:
    return {part: weights[stem + ending] for part, ending in endings.items() if stem + ending in weights}


def _parts(weights: Weights, stem: str, **endings: str) -> dict[str, Weight]:
    if missing := [stem + ending for ending in endings.values() if stem + ending not in weights]:
        raise Undecodable(f"a matrix without {missing[0]}")
    return _present(weights, stem, **endings)


def _sides(part: Weight, *dtypes: str) -> tuple[int, int]:
    _require(len(part.shape) == 2 and part.count > 0 and part.dtype in dtypes, part)
    return part.shape[0], part.shape[1]


def _require(holds: bool, part: Weight) -> None:
    if not holds:
        raise _misshapen(part)


def _misshapen(part: Weight) -> Undecodable:
    return Undecodable(f"{part.name} as {part.dtype} {list(part.shape)}")


# By quant_method.
FINDERS = {
    "fp8": find_fp8,
    "mxfp4": find_mxfp4,
    "awq": find_awq,
    "gptq": find_gptq,
    "compressed-tensors": find_compressed_tensors,
}
