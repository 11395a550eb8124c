"""How the branches of a decoder layer are joined in each family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from quantizer.quality.branch import Batch, Branch, Format, Outcome, with_solutions


@dataclass(frozen=True)
class Family:
    norm_offset: float = 0.0  # A norm multiplies by this plus its weight.
    norms_outputs: bool = False  # A branch's output passes a norm before it joins the residual.


# Those whose layers we know. transformers calls a Mistral with two kinds of attention a Ministral.
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "ministral", "qwen2", "qwen3", "phi3"), Family()),
    **dict.fromkeys(("mixtral", "qwen2_moe", "qwen3_moe"), Family()),
    "gemma": Family(norm_offset=1.0),
    **dict.fromkeys(("gemma2", "gemma3_text"), Family(norm_offset=1.0, norms_outputs=True)),
}


@dataclass(frozen=True)
class States:
    """The residual stream of a few windows, in both models. Changed in place."""

    original: Tensor
    quantized: Tensor


class LayerFit:
    def __init__(
        self,
        layer: Any,
        formats: dict[nn.Module, Format],
        norms: dict[nn.Module, torch.dtype],
        family: Family,
    ) -> None:
        self._layer, self._formats, self._norms, self._family = layer, formats, norms, family
        self.outcome = Outcome()
        self.norm_weights: dict[nn.Module, Tensor] = {}

    def advance(self, states: list[States], arguments: dict[str, Any]) -> None:
        """Fit the layer, and move `states` from its entrance to its exit."""
        layer = self._layer
        attention = self._branch(layer.self_attn, lambda module, inputs: module(inputs, **arguments)[0])
        if self._family.norms_outputs:
            self._pass(attention, states, layer.input_layernorm, layer.post_attention_layernorm)
            feed_forward = self._branch(layer.mlp)
            self._pass(
                feed_forward, states, layer.pre_feedforward_layernorm, layer.post_feedforward_layernorm
            )
            return
        self._pass(attention, states, layer.input_layernorm)
        if hasattr(layer.mlp, "experts"):
            self._pass_mixture(layer.mlp, states, layer.post_attention_layernorm)
        else:
            self._pass(self._branch(layer.mlp), states, layer.post_attention_layernorm)

    def _branch(self, module: nn.Module, run: Callable[[Any, Tensor], Tensor] = nn.Module.__call__) -> Branch:
        return Branch(module, self._formats, self.outcome, run)

    def _pass(
        self, branch: Branch, states: list[States], norm: nn.Module, after: nn.Module | None = None
    ) -> None:
        batches = []
        for state in states:
            # A norm after the branch would distort whatever its writer added to correct the residual.
            residual = () if after else (state.original, state.original - state.quantized)
            batches.append(Batch(norm(state.original), norm(state.quantized), *residual))
        after = after or nn.Identity()
        outputs = branch.fit(batches, partial(self._absorb, norm))
        for state, (original, quantized) in zip(states, outputs, strict=True):
            state.original.add_(after(original))
            state.quantized.add_(after(quantized))

    def _absorb(self, norm: nn.Module, wished: Tensor) -> Tensor:
        """Divide the norm's gain by the stretch, and return the stretch that its dtype made of it."""
        offset, weight = self._family.norm_offset, norm.get_parameter("weight")
        divided = ((weight + offset) / wished - offset).to(self._norms[norm])
        stretch = (weight + offset) / (divided.float() + offset)
        usable = stretch.isfinite() & (stretch > 0)
        self.norm_weights[norm] = divided.where(usable, weight.to(divided.dtype))
        return stretch.where(usable, 1.0)

    def _pass_mixture(self, mixture: Any, states: list[States], norm: nn.Module) -> None:
        """This norm absorbs no stretch, because the router and all the experts read it."""
        batches = [Batch(norm(state.original), norm(state.quantized), state.original) for state in states]
        routes = [mixture.gate(batch.quantized.flatten(0, 1))[1:] for batch in batches]
        for index, expert in enumerate(mixture.experts):
            routed = [
                _routed(batch, state.original, shares, chosen == index)
                for batch, state, (shares, chosen) in zip(batches, states, routes, strict=True)
            ]
            self._branch(expert).fit(routed)
        if hasattr(mixture, "shared_expert"):
            self._branch(mixture.shared_expert).fit(batches)
        quantized = with_solutions(mixture, self.outcome)
        for state, batch in zip(states, batches, strict=True):
            state.original.add_(mixture(batch.original))
            state.quantized.add_(quantized(batch.quantized))


def _routed(batch: Batch, residual: Tensor, shares: Tensor, chosen: Tensor) -> Batch:
    tokens, slots = torch.where(chosen)
    original, quantized, residual = (
        part.flatten(0, 1)[tokens] for part in (batch.original, batch.quantized, residual)
    )
    return Batch(original, quantized, residual, share=shares[tokens, slots, None])
