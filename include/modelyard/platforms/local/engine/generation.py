"""One prompt and its n samples, a token at a time."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor

from modelyard.platforms.local.engine.decoders import Decoder, Feed
from modelyard.platforms.local.engine.loading import Loaded
from modelyard.platforms.local.engine.prompts import too_long
from modelyard.platforms.local.engine.protocol import CompletionRequest
from modelyard.platforms.local.engine.sampling import choose, penalize, penalize_repetition
from modelyard.platforms.local.engine.text import Detokenizer, StopFilter

LOWEST_LOGPROB = -9999.0  # vLLM's stand-in for minus infinity, which JSON lacks


@dataclass(frozen=True)
class Logprob:
    token: str
    value: float
    top: dict[str, float]
    offset: int


@dataclass(frozen=True)
class Delta:
    """What one token adds to the choice at `index`."""

    index: int
    text: str
    logprob: Logprob | None
    finish_reason: str | None
    stop_reason: str | None


class Sample:
    def __init__(self, index: int, prompt: list[int], request: CompletionRequest, loaded: Loaded) -> None:
        self.tokens: list[int] = []
        seed = None if request.seed in (None, -1) else f"{request.seed}/{index % request.n}"
        self.random = random.Random(seed)
        self._index = index
        self._request = request
        self._max_tokens = min(request.max_tokens or loaded.max_model_len, loaded.max_model_len - len(prompt))
        self._ends = frozenset() if request.ignore_eos else loaded.end_tokens
        self._unspoken = loaded.special_tokens if request.skip_special_tokens else frozenset()
        self._detokenizer = Detokenizer(loaded.tokenizer, prompt)
        self._stops = StopFilter(request.stop)
        self._offset = 0

    def accept(self, token: int, logits: Tensor) -> Delta:
        self.tokens.append(token)
        wanted = self._request.logprobs
        logprob = None if wanted is None else self._logprob(token, logits.log_softmax(-1), wanted)
        text = ""
        if token not in self._ends and token not in self._unspoken:
            armed = len(self.tokens) > self._request.min_tokens
            text = self._stops.push(self._detokenizer.push(token), armed=armed)

        if token in self._ends or self._stops.matched:
            finish_reason = "stop"
        elif len(self.tokens) == self._max_tokens:
            finish_reason = "length"
        else:
            return Delta(self._index, text, logprob, None, None)
        return Delta(self._index, text + self._stops.held, logprob, finish_reason, self._stops.matched)

    def _logprob(self, token: int, logprobs: Tensor, wanted: int) -> Logprob:
        logprobs = logprobs.clamp(min=LOWEST_LOGPROB)
        top: dict[str, float] = {}
        for candidate in [*logprobs.topk(wanted).indices.tolist(), token]:
            top.setdefault(self._detokenizer.spell(candidate), logprobs[candidate].item())
        logprob = Logprob(self._detokenizer.spell(token), logprobs[token].item(), top, self._offset)
        self._offset += len(logprob.token)
        return logprob


class Generation:
    def __init__(
        self,
        prompt: list[int],
        request: CompletionRequest,
        loaded: Loaded,
        decoder: Decoder,
        first_index: int = 0,
    ) -> None:
        if len(prompt) >= loaded.max_model_len:
            raise too_long(loaded, f"your prompt's {len(prompt)} tokens leave no room for output")
        self.live = [Sample(first_index + i, prompt, request, loaded) for i in range(request.n)]
        self._prompt = prompt
        self._request = request
        self._ends = [] if request.ignore_eos else sorted(loaded.end_tokens)
        self._decoder = decoder
        self._cache = decoder.new_cache()
        self._position = 0

    @property
    def unread(self) -> int:
        return max(len(self._prompt) - self._position, 0)

    def feed(self) -> Feed:
        if self.unread:
            stretch = self._prompt[self._position : self._position + self._decoder.prompt_tokens_a_step]
            return Feed(self._cache, stretch, self._position, is_prompt=True)
        return Feed(self._cache, [sample.tokens[-1] for sample in self.live], self._position, is_prompt=False)

    def advance(self, feed: Feed, logits: Tensor) -> list[Delta]:
        """Take the logits that followed `feed`, and give each live sample its next token."""
        self._position += len(feed.tokens) if feed.is_prompt else 1
        if self.unread:
            return []
        if not logits.amax(-1).isfinite().all():
            raise ArithmeticError("The model's logits are not finite: its weights are damaged.")

        rows = [0] * len(self.live) if feed.is_prompt else list(range(len(self.live)))
        tokens = choose(self._adjusted(logits[rows]), self._request, [s.random.random() for s in self.live])
        deltas = [s.accept(token, logits[row]) for s, token, row in zip(self.live, tokens, rows, strict=True)]

        going = [i for i, delta in enumerate(deltas) if delta.finish_reason is None]
        self.live = [self.live[i] for i in going]
        if going and len(going) != len(logits):
            self._decoder.keep(self._cache, [rows[i] for i in going])
        return deltas

    def _adjusted(self, logits: Tensor) -> Tensor:
        generated = torch.tensor([sample.tokens for sample in self.live], dtype=torch.long)
        if generated.shape[1] < self._request.min_tokens:
            logits[:, self._ends] = -torch.inf
        logits = penalize_repetition(logits, self._prompt, generated, self._request.repetition_penalty)
        return penalize(logits, generated, self._request)
