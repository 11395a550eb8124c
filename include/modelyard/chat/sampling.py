"""Sample replies from vLLM's completions API, within what vLLM accepts."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, FiniteFloat

from modelyard.chat.client import ServiceError, post
from modelyard.chat.prompt import Prompt
from modelyard.chat.reasoning import TAGS, split_reasoning
from modelyard.chat.special import SpecialTokens
from modelyard.endpoint import Endpoint
from modelyard.submissions.schema import GenerationParams

MAX_STOP_STRINGS = 4  # vLLM's default limit. We cut at the other stopping words ourselves.
GREEDY_BELOW = 1e-5  # vLLM refuses n > 1 at a lower temperature, where every sample would be the same.
_FAILED = ("abort", "error")  # vLLM and SGLang send these with status 200.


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
    """Of the reply's tokens, with the one that ended it. Empty if the server gave none."""
    reasoning: str
    stopped_in_reasoning: bool


@dataclass(frozen=True)
class Stops:
    words: list[str]
    """They end the reply, but not the reasoning before it."""
    tags: list[str]
    """They end the turn."""
    special: SpecialTokens


async def sample(
    endpoint: Endpoint, prompt: Prompt, params: GenerationParams, stops: Stops, seed: int | None
) -> tuple[list[Sample], int]:
    """`best_of` replies to a prompt, and the number of tokens that they took."""

    async def ask(words: list[str]) -> tuple[list[Sample], int]:
        body = request_body(prompt.tokens, params, words + stops.tags, stops.special.pattern, seed)
        completion = await post(endpoint, "/v1/completions", body, Completion)
        if len(completion.choices) != body["n"]:
            raise ServiceError(
                f"{endpoint.model} was asked for {body['n']} replies and gave {len(completion.choices)}. "
                "Serve it with an engine that supports `n`, or set best_of to 1."
            )
        if any(choice.finish_reason in _FAILED for choice in completion.choices):
            raise ServiceError(f"{endpoint.model} aborted a reply before its end. Try again.")
        samples = [read_choice(choice, stops, prompt.reasoning_tag) for choice in completion.choices]
        return samples, completion.usage.completion_tokens

    # The server would stop at a word inside the reasoning too. For a model that reasons, we cut at them.
    words = [] if prompt.reasoning_tag else stops.words
    samples, used = await ask(words)
    if words and any(each.stopped_in_reasoning for each in samples):
        samples, used_again = await ask([])
        used += used_again
    return samples, used


def request_body(
    tokens: list[int], params: GenerationParams, stops: list[str], special: re.Pattern[str], seed: int | None
) -> dict[str, Any]:
    # A special token is mostly the model's end of text anyway, so plain words get the few places.
    words = sorted(dict.fromkeys(stops), key=lambda word: bool(special.search(word)))
    body = params.sampling | {
        "prompt": tokens,
        "n": 1 if params.temperature < GREEDY_BELOW else params.best_of,
        "max_tokens": params.max_output_tokens,
        "stop": words[:MAX_STOP_STRINGS],
        "logprobs": 0,
        # A token that is skipped cannot match a stopping word or a reasoning tag.
        "skip_special_tokens": not any(map(special.search, [*words, *TAGS.values()])),
    }
    return body if seed is None else body | {"seed": seed}


def read_choice(choice: Choice, stops: Stops, reasoning_tag: str) -> Sample:
    turn = _up_to(choice.text, stops.tags)
    split = split_reasoning(turn, reasoning_tag, stops.special.pattern)
    reply = _up_to(turn[split.reply_start :], stops.words)
    end = split.reply_start + len(reply)
    finish_reason = "stop" if end < len(choice.text) else choice.finish_reason or "stop"

    given = choice.logprobs or Logprobs(token_logprobs=[], text_offset=[])
    first = max(bisect_right(given.text_offset, split.reply_start) - 1, 0) if split.reply_start else 0
    last = bisect_right(given.text_offset, end) if end < len(choice.text) else None
    return Sample(
        stops.special.remove(reply).strip(),
        finish_reason,
        given.token_logprobs[first:last],
        stops.special.remove(split.reasoning),
        stopped_in_reasoning=split.unfinished and finish_reason == "stop",
    )


def _up_to(text: str, words: list[str]) -> str:
    return text[: min((text.index(word) for word in words if word in text), default=len(text))]
