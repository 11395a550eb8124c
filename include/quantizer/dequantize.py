"""An artifact's weights as float tensors again, under the names that they had in the source."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Weight
from quantizer.stores import Store, open_store

TORCH_DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
}


class Tensors(Mapping[str, torch.Tensor]):
    """Weights as CPU tensors of their stored type. Each is read when asked for, and none is kept."""

    def __init__(self, weights: Mapping[str, Weight]) -> None:
        self._weights = weights

    def __getitem__(self, name: str) -> torch.Tensor:
        weight = self._weights[name]
        return torch.from_numpy(weight.read()).view(TORCH_DTYPES[weight.dtype])

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


class DequantizedTensors(Tensors):
    """An artifact of any scheme, or a plain checkpoint, with every float tensor as `dtype`."""

    def __init__(self, artifact: str | Path | Store, dtype: torch.dtype = torch.float32) -> None:
        store = artifact if isinstance(artifact, Store) else open_store(artifact)
        repo = Repo(store.url, store)
        repo.read_ahead()
        stored = {name: Weight.of(repo, tensor) for name, tensor in repo.read_tensors().items()}
        companions = {n: w for n, w in stored.items() if n.endswith((".weight_scale", ".weight_shape"))}
        self._companions, self._dtype = Tensors(companions), dtype
        super().__init__({n.removesuffix("_packed"): w for n, w in stored.items() if n not in companions})

    def __getitem__(self, name: str) -> torch.Tensor:
        tensor = super().__getitem__(name)
        if f"{name}_shape" in self._companions:
            tensor = unpack(tensor, bits=32 * tensor.shape[1] // int(self._companions[f"{name}_shape"][1]))
        if f"{name}_scale" in self._companions:
            tensor = dequantize(tensor, self._companions[f"{name}_scale"])
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


def unpack(packed: torch.Tensor, bits: int) -> torch.Tensor:
    """int8 codes from those of 4 or 8 bits in a `weight_packed`."""
    unsigned = packed.view(torch.uint8)
    if bits == 4:
        unsigned = torch.stack([unsigned & 15, unsigned >> 4], dim=-1).flatten(1)
    return (unsigned - (1 << (bits - 1))).view(torch.int8)


def dequantize(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """float32 weights from int8 or fp8 codes and their scales per row or per group."""
    groups = codes.float().reshape(*scales.shape, -1)
    return groups.mul_(scales.float().unsqueeze(-1)).flatten(1)
