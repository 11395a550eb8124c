"""From logits to tokens, in vLLM's order: penalties, temperature, min_p, top_k, top_p."""

import torch
from torch import Tensor

from modelyard.platforms.local.engine.protocol import CompletionRequest


def penalize_repetition(logits: Tensor, prompt: list[int], generated: Tensor, penalty: float) -> Tensor:
    """Scale the logit of each token that is in the prompt or in the row's reply, however often."""
    if penalty == 1:
        return logits
    seen = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, generated, True)
    seen[:, prompt] = True
    scaled = torch.where(logits > 0, logits / penalty, logits * penalty)
    return torch.where(seen, scaled.nan_to_num(), logits)  # An extreme penalty overflows.


def penalize(logits: Tensor, generated: Tensor, request: CompletionRequest) -> Tensor:
    """Lower the logits of each row's generated tokens. The prompt's tokens do not count."""
    if not (request.presence_penalty or request.frequency_penalty):
        return logits
    counts = torch.zeros_like(logits).scatter_add_(1, generated, torch.ones(generated.shape))
    return logits - request.frequency_penalty * counts - request.presence_penalty * (counts > 0)


def choose(logits: Tensor, request: CompletionRequest, draws: list[float]) -> list[int]:
    """One token a row. Each row brings its own draw from [0, 1), so its neighbours cannot change it."""
    if request.greedy:
        return logits.argmax(-1).tolist()

    vocabulary = logits.shape[-1]
    candidates = min(request.top_k, vocabulary) if request.top_k > 0 else vocabulary
    tokens = torch.arange(vocabulary).expand_as(logits)
    if candidates < vocabulary or request.top_p < 1:
        logits, tokens = logits.topk(candidates)

    # Relative to the likeliest token, which is the scale that min_p is given in.
    weights = ((logits - logits.amax(-1, keepdim=True)) / request.temperature).exp().double()
    if request.min_p:
        weights[weights < request.min_p] = 0
    if request.top_p < 1:
        likelier = weights.cumsum(-1) - weights
        weights[likelier >= request.top_p * weights.sum(-1, keepdim=True)] = 0

    cumulative = weights.cumsum(-1)
    points = torch.tensor(draws, dtype=torch.float64)[:, None] * cumulative[:, -1:]
    return tokens.gather(1, torch.searchsorted(cumulative, points, right=True))[:, 0].tolist()
