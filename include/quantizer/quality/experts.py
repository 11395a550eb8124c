"""Experts as checkpoints store them, with linear layers of their own. transformers stacks them instead."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class Expert(nn.Module):
    def __init__(self, hidden: int, inner: int, activation: Callable[[Tensor], Tensor], gated: bool) -> None:
        """With a gate, `activation` takes the outputs of both matrices side by side."""
        super().__init__()
        if gated:
            self.gate_proj = nn.Linear(hidden, inner, bias=False, device="meta")
        self.up_proj = nn.Linear(hidden, inner, bias=False, device="meta")
        self.down_proj = nn.Linear(inner, hidden, bias=False, device="meta")
        self.activation, self.gated = activation, gated

    def forward(self, inputs: Tensor) -> Tensor:
        middle = self.up_proj(inputs)
        if self.gated:
            middle = torch.cat([self.gate_proj(inputs), middle], dim=-1)
        outputs: Tensor = self.down_proj(self.activation(middle))
        return outputs


class Experts(nn.ModuleList):
    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        """transformers gives these flags to the experts that compute nothing but the usual."""
        unusual = ("has_bias", "is_transposed", "has_post_expert_norm")
        return getattr(module, "is_concatenated", False) and not any(
            getattr(module, n, False) for n in unusual
        )

    @classmethod
    def shaped_like(cls, stacked: Any) -> Self:
        count, hidden, inner = stacked.down_proj.shape
        activation = stacked._apply_gate if stacked.has_gate else stacked.act_fn
        return cls(Expert(hidden, inner, activation, stacked.has_gate) for _ in range(count)).requires_grad_(
            False
        )

    def forward(self, inputs: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        outputs = torch.zeros_like(inputs)
        for index, expert in enumerate(self):
            tokens, slots = torch.where(chosen == index)
            outputs.index_add_(0, tokens, expert(inputs[tokens]) * shares[tokens, slots, None])
        return outputs
