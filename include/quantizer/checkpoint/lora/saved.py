"""The tensors of an adapter as PEFT saves them: factors, and whole tensors that replace the base's."""

import re
from collections import defaultdict

from quantizer.checkpoint import wrappers
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput

# A state dict that did not pass through PEFT's `save_pretrained` still has the adapter's name, `default`.
FACTOR = re.compile(
    r"(?P<module>.+)\.(lora_|token_adapter\.trainable_)"
    r"(?P<part>A|B|embedding_A|embedding_B|magnitude_vector|tokens_delta)(\.default)?(\.weight|(?P<bias>\.bias))?"
)
WRAPPER = re.compile(r"\.(base_layer|token_adapter|modules_to_save(\.default)?)(?=\.|$)")
# Frozen copies, and the state of variants that differ from LoRA only while they are trained.
UNUSED = re.compile(r"\.(original_module|tied_adapter|lora_velora_embed|lora_monteclora_sampler)(\.|$)")

Factors = dict[str, Weight]


def read_adapter(adapter: Repo) -> tuple[dict[str, Weight], dict[str, Factors]]:
    """The tensors that replace the base's, and the factors of each module."""
    tensors = [Weight.of(adapter, stored) for stored in adapter.read_tensors().values()]
    tensors = [each for each in tensors if not UNUSED.search(each.name)]
    wrappers.require_gathered(tensors)
    whole: dict[str, Weight] = {}
    factors: dict[str, Factors] = defaultdict(dict)
    # After a resize, the trained copy is stored beside one under the module's own name.
    for tensor in sorted(tensors, key=lambda each: ".modules_to_save." in each.name):
        if wrappers.is_critic(name := wrappers.bare_name(tensor.name)):
            continue
        if factor := FACTOR.fullmatch(name):
            factors[factor["module"]][factor["part"] + (factor["bias"] or "")] = tensor
        else:
            whole[WRAPPER.sub("", name)] = tensor
    if not whole and not factors:
        raise BadInput(
            f"{adapter.weight_files[0].name} in {adapter.source} holds no tensors, so the result would be its "
            "base. This happens when sharded training saves without gathering. Save the adapter again."
        )
    return whole, dict(factors)
