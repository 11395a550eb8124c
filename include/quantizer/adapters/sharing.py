"""Whether an adapter can be served on its base without merging, by vLLM's rules. Reads no weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from quantizer.adapters.factors import factors_of, rank_of
from quantizer.adapters.tokens import token_obstacle
from quantizer.checkpoint.assembly import assemble
from quantizer.checkpoint.families import is_in_tower
from quantizer.checkpoint.lora.adapter_config import with_trained_positions
from quantizer.checkpoint.lora.updates import AddedBias, Dora, ExpertsLora, InRows, TrainedTokens
from quantizer.checkpoint.model import Model
from quantizer.families.family import Family
from quantizer.families.matching import likely_family
from quantizer.schemes import Scheme

# What vLLM's --max-lora-rank takes, from 16 up.
SLOT_RANKS = (16, 32, 64, 128, 256, 320, 512)
# The gates of linear attention are too small to quantize, and vLLM adapts them like any linear layer.
_SMALL_LINEAR = tuple(f"linear_attn.in_proj_{name}.weight" for name in ("a", "b", "ba"))
_OTHER_UPDATES = {
    Dora: "it uses DoRA, which vLLM cannot load as an adapter",
    AddedBias: "it uses lora_bias, which vLLM cannot load as an adapter",
    TrainedTokens: "it trains token embeddings (trainable_token_indices), which belong to the base",
    ExpertsLora: "it targets the experts of a mixture, which are served only merged",
    InRows: "it targets experts or matrices that its base stores joined, which are served only merged",
}


@dataclass(frozen=True)
class Sharing:
    obstacle: str | None
    """Why this adapter has to be merged, as a clause. None if it need not be, and for full weights."""
    rank: int
    """The highest of its modules'. 0 for full weights."""
    takes_adapters: bool
    """Whether a server of the base, or of these full weights, can be started with room for adapters."""
    bytes_per_rank: int
    """What that room takes for one adapter on every linear layer, at 16 bits."""
    base_output_version: int


def slot_rank(rank: int) -> int:
    """The rank to start a server with, for adapters of this one."""
    return next(size for size in SLOT_RANKS if size >= rank)


def sharing_of(model: Model, scheme: Scheme, *, calibrated: bool = False) -> Sharing:
    base = assemble(model.base, None) if model.base else model
    family = likely_family(base)
    of_base = _base_obstacle(base, scheme, calibrated)
    linear = (weight for name, weight in base.weights.items() if family.part(name) in family.linear)
    return Sharing(
        obstacle=(next(_obstacles(model, base, family), None) or of_base) if model.base else None,
        rank=rank_of(model),
        takes_adapters=not of_base,
        bytes_per_rank=2 * sum(sum(weight.shape) for weight in linear),
        base_output_version=base.output_version,
    )


def _base_obstacle(base: Model, scheme: Scheme, calibrated: bool) -> str | None:
    if base.architecture not in _architectures():
        return f"vLLM loads no adapters for {base.architecture}"
    if calibrated and scheme.spec.calibrated:
        return "calibration rescales the channels of its base, after which no adapter fits that base"
    if base.quantization and scheme == Scheme.NONE:
        return f"its base would stay in {base.quantization.format}, where the two together cannot be checked"
    return None


def _obstacles(model: Model, base: Model, family: Family) -> Iterator[str]:
    if tokens := token_obstacle(model, base):
        yield tokens
    weights = [*model.weights.values(), *filter(None, [model.spare_head])]
    for weight in (each for each in weights if not is_in_tower(model.config, each.name)):
        if weight.repo is model.repo:
            cause = "modules_to_save" if model.repo.config.get("modules_to_save") else "saved in full"
            yield f"it replaces {weight.name} ({cause}), which belongs to the base"
        if other := _OTHER_UPDATES.get(type(weight.update)):
            yield other
    if not (factors := factors_of(model)):
        yield "it has no factors for the language model's layers"
    for module in factors:
        if not _can_be_adapted(family, f"{module}.weight"):
            yield f"it targets {module}, and only the linear layers of attention and of a dense MLP are shared"
    if (rank := rank_of(model)) > SLOT_RANKS[-1]:
        yield f"its rank is {rank}, and vLLM takes {SLOT_RANKS[-1]} at most"
    if with_trained_positions(base.config, model.repo) != base.config:
        yield "its config.json has another RoPE scaling, context or window than its base's"


def _can_be_adapted(family: Family, name: str) -> bool:
    """vLLM adapts embeddings and lm_head only for a whole server, which then gives no logprobs of prompts."""
    if not (part := family.part(name)) or part in family.renamed or family.is_routed_expert(part):
        return False
    return part in family.linear or part in _SMALL_LINEAR


@cache
def _architectures() -> frozenset[str]:
    lines = files(__package__).joinpath("architectures.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
