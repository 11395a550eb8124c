"""Log-probabilities as the completions API lists them, for a reply's tokens or an echoed prompt's."""

from dataclasses import dataclass

from torch import Tensor

from modelyard.platforms.local.engine.text import Detokenizer

LOWEST_LOGPROB = -9999.0  # vLLM's value for minus infinity, which JSON lacks.


@dataclass(frozen=True)
class Logprob:
    """A prompt's first token has no `value` and no `top`, since nothing predicts it."""

    token: str
    value: float | None
    top: dict[str, float] | None


def logprob_of(token: int, logits: Tensor, alternatives: int, detokenizer: Detokenizer) -> Logprob:
    """Call this before `token` is pushed to the detokenizer."""
    logprobs = logits.log_softmax(-1).clamp(min=LOWEST_LOGPROB)
    top: dict[str, float] = {}
    for candidate in [*logprobs.topk(alternatives).indices.tolist(), token]:
        top.setdefault(detokenizer.preview(candidate), logprobs[candidate].item())
    return Logprob(detokenizer.preview(token), logprobs[token].item(), top)


class PromptLogprobs:
    """Collects a prompt's log-probabilities, one chunk of its logits at a time."""

    def __init__(self, prompt: list[int], alternatives: int, detokenizer: Detokenizer) -> None:
        self._prompt = prompt
        self._alternatives = alternatives
        self._detokenizer = detokenizer
        self.collected = [Logprob(detokenizer.push(prompt[0]), None, None)]

    def add(self, logits: Tensor) -> None:
        # The prompt's last row predicts the reply, and is left over.
        for token, row in zip(self._prompt[len(self.collected) :], logits, strict=False):
            self.collected.append(logprob_of(token, row, self._alternatives, self._detokenizer))
            self._detokenizer.push(token)
