"""Attention over a cache that holds a prompt once, however many samples continue it.

transformers sees the tokens of all requests as one row, so that each weight is read once a step. Only
attention has to tell them apart, and transformers lets us supply that.
"""

from typing import Any

import torch
from torch import Tensor


class LayerCache:
    """One layer's keys and values for one prompt. Queries are [kv heads, tokens, heads per kv head, size]."""

    def __init__(self) -> None:
        # Keys stacked on values: [2, kv heads, position, size] and [2, kv heads, sample, position, size].
        self.prompt = torch.empty(0)
        self.samples = torch.empty(0)

    def read(self, query: Tensor, new: Tensor, window: int | None, softcap: float | None) -> Tensor:
        """Attend from the next chunk of the prompt."""
        self.prompt = torch.cat([self.prompt, new], dim=2)
        keys, values = self.prompt
        positions = torch.arange(keys.shape[1])
        distance = positions[-query.shape[1] :, None, None] - positions
        hidden = (distance < 0) | (distance >= (window or len(positions)))
        scores = capped(across(query, keys.mT), softcap).masked_fill_(hidden, -torch.inf)
        return across(scores.softmax(-1), values)

    def extend(self, query: Tensor, new: Tensor, window: int | None, softcap: float | None) -> Tensor:
        """Attend from one new token of each sample, to the prompt and to that sample's own tokens."""
        self.samples = torch.cat([self.samples, new.unsqueeze(3)], dim=3)
        shared, own = self.prompt, self.samples
        if window:
            own = own[:, :, :, -window:]
            shared = shared[:, :, max(shared.shape[2] + own.shape[3] - window, 0) :]
        scores = torch.cat([across(query, shared[0].mT), query @ own[0].mT], dim=-1)
        on_shared, on_own = capped(scores, softcap).softmax(-1).split([shared.shape[2], own.shape[3]], dim=-1)
        return across(on_shared, shared[1]).add_(on_own @ own[1])

    def keep(self, rows: list[int]) -> None:
        if self.samples.numel():
            self.samples = self.samples[:, :, rows]


def across(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply all the rows of a kv head by its one matrix. Broadcasting would copy the matrix."""
    return torch.bmm(rows.flatten(1, 2), matrix).view(*rows.shape[:3], matrix.shape[-1])


def capped(scores: Tensor, softcap: float | None) -> Tensor:
    return (scores / softcap).tanh() * softcap if softcap else scores


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    spans: list[tuple[list[LayerCache], slice, bool]],
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """transformers' attention interface. A span is (cache, its tokens in the row, is it prompt)."""
    queries = (query[0] * scaling).unflatten(0, (key.shape[1], -1)).transpose(1, 2).contiguous()
    new = torch.cat([key, value])
    outputs = []
    for layers, span, is_prompt in spans:
        layer = layers[module.layer_idx]
        step = layer.read if is_prompt else layer.extend
        outputs.append(step(queries[:, span], new[:, :, span], sliding_window, softcap))
    return torch.cat(outputs, dim=1).transpose(0, 1).flatten(1, 2).unsqueeze(0), None
