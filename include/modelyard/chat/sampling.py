"""Sample replies from vLLM's completions API, within what vLLM accepts."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, FiniteFloat

from modelyard.chat.client import ServiceError, post
from modelyard.endpoint import Endpoint
from modelyard.submissions.schema import GenerationParams

MAX_STOP_STRINGS = 4  # vLLM's default limit. We cut at the other stopping words ourselves.
GREEDY_BELOW = 1e-5  # vLLM refuses n > 1 at a lower temperature, where every sample would be the same.


class Logprobs(BaseModel):
    token_logprobs: list[FiniteFloat]
    text_offset: list[int]


class Choice(BaseModel):
    text: str
    finish_reason: str | None = None
    logprobs: Logprobs | None = None


class Usage(BaseModel):
    completion_tokens: int


class Completion(BaseModel):
    choices: list[Choice]
    usage: Usage


@dataclass(frozen=True)
class Sample:
    text: str
    finish_reason: str
    logprobs: list[float]
    """Of its tokens, with the one that ended it. Empty if the server gave none."""


async def sample(
    endpoint: Endpoint, tokens: list[int], params: GenerationParams, special: re.Pattern[str]
) -> tuple[list[Sample], int]:
    """`best_of` replies to a prompt, and the number of tokens that they took."""
    body = request_body(tokens, params, special)
    completion = await post(endpoint, "/v1/completions", body, Completion)
    if len(completion.choices) != body["n"]:
        raise ServiceError(
            f"{endpoint.model} was asked for {body['n']} replies and gave {len(completion.choices)}. "
            "Serve it with an engine that supports `n`, or set best_of to 1."
        )
    samples = [read_choice(choice, params.stopping_words, special) for choice in completion.choices]
    return samples, completion.usage.completion_tokens


def request_body(tokens: list[int], params: GenerationParams, special: re.Pattern[str]) -> dict[str, Any]:
    # A special token is mostly the model's end of text anyway, so plain words get the few places.
    words = sorted(dict.fromkeys(params.stopping_words), key=lambda word: bool(special.search(word)))
    return params.sampling | {
        "prompt": tokens,
        "n": 1 if params.temperature < GREEDY_BELOW else params.best_of,
        "max_tokens": params.max_output_tokens,
        "stop": words[:MAX_STOP_STRINGS],
        "logprobs": 0,
        # A token that is skipped cannot match a stopping word.
        "skip_special_tokens": not any(map(special.search, words)),
    }


def read_choice(choice: Choice, stopping_words: list[str], special: re.Pattern[str]) -> Sample:
    text, finish_reason = choice.text, choice.finish_reason or "stop"
    given = choice.logprobs or Logprobs(token_logprobs=[], text_offset=[])
    logprobs = given.token_logprobs
    if starts := [text.index(word) for word in stopping_words if word in text]:
        text, finish_reason = text[: min(starts)], "stop"
        logprobs = logprobs[: sum(offset <= len(text) for offset in given.text_offset)]
    return Sample(special.sub("", text).strip(), finish_reason, logprobs)
