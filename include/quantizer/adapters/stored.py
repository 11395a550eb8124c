"""An adapter's factors as torch tensors, for the check and for an engine."""

import re
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from quantizer.adapters.files import PREFIX
from quantizer.checkpoint.lora.adapter_config import require_mergeable, scale_of
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Weight
from quantizer.dequantize import Tensors
from quantizer.errors import BadInput
from quantizer.stores import Store, open_store

_FACTOR = re.compile(rf"{re.escape(PREFIX)}(.+)\.lora_[AB]\.weight")


class Factors(NamedTuple):
    """A linear layer's output gains `inputs @ down @ up`. Both are float32."""

    down: Tensor
    up: Tensor


def read_factors(place: Path | Store) -> dict[str, Factors]:
    """By module. Refuses an adapter that holds anything else."""
    store = place if isinstance(place, Store) else open_store(place)
    repo = Repo(store.url, store)
    require_mergeable(repo)
    repo.read_ahead()
    tensors = Tensors({name: Weight.of(repo, tensor) for name, tensor in repo.read_tensors().items()})
    factors = {}
    for name in tensors:
        if not (match := _FACTOR.fullmatch(name)):
            raise BadInput(f"{store.url} has {name}, which is no LoRA factor. Serve it merged.")
        if (module := match[1]) not in factors:
            factors[module] = _pair(repo, tensors, module)
    if not factors:
        raise BadInput(f"{store.url} holds no tensors. Save the adapter again.")
    return factors


def _pair(repo: Repo, tensors: Tensors, module: str) -> Factors:
    down, up = (tensors.get(f"{PREFIX}{module}.lora_{kind}.weight") for kind in "AB")
    if down is None or up is None or down.dim() != 2 or up.shape[1:] != down.shape[:1]:
        raise BadInput(f"The factors of {module} in {repo.source} do not fit each other. Save them again.")
    if (scale := scale_of(repo.config, module, len(down))) is None:
        raise BadInput(f"adapter_config.json in {repo.source} has no usable lora_alpha. Give it a number.")
    return Factors(down.float().T, up.float().mul_(scale).T)
