"""A served model's perplexity on plain text."""

import math
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from modelyard.chat.client import Refused, post
from modelyard.endpoint import Endpoint

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# vLLM holds a row of logits for each token of the prompt, in memory that it has not set aside.
MAX_TOKENS = 128
_MAX_LOSS = 700  # e to this power is still a number that JSON can hold.
TEXT = (
    "The town lies where the river meets the sea. In the morning the boats come in, and people walk down to "
    "the harbour to buy fish. There is one school, a small library and a bakery that opens at six. Most of "
    "the houses are built of stone, because the winters are long and the wind is strong. In summer the "
    "streets are full of visitors, who come to swim and to walk along the cliffs. When they have gone home, "
    "the town is quiet again, and the children have the beach to themselves."
)


class _Logprobs(BaseModel):
    token_logprobs: list[float | None]


class _Choice(BaseModel):
    logprobs: _Logprobs | None = None


class _Echo(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


async def perplexity(
    endpoint: Endpoint, tokenizer: "PreTrainedTokenizerBase", context_length: int
) -> float | None:
    """None if the server cannot score a prompt."""
    # Without its BOS, a healthy Gemma is worse than guessing.
    start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    tokens = (start + tokenizer.encode(TEXT, add_special_tokens=False))[: min(MAX_TOKENS, context_length - 1)]
    body = {"prompt": tokens, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    try:
        given = (await post(endpoint, "/v1/completions", body, _Echo)).choices[0].logprobs
    except Refused:
        return None
    if not given or not 1 < len(tokens) <= len(given.token_logprobs):
        return None
    # Nothing predicts the first token. After it, null is how JSON writes NaN.
    loss = fmean(math.inf if each is None else -each for each in given.token_logprobs[1 : len(tokens)])
    return math.exp(loss if loss < _MAX_LOSS else _MAX_LOSS)
