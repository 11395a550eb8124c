"""How the best of several replies is chosen."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Protocol

from modelyard.chat.client import ServiceError, classify, log_softmax
from modelyard.chat.conversation import Conversation
from modelyard.chat.escaping import Escaper
from modelyard.chat.layout import Layout
from modelyard.chat.rendering import Renderer
from modelyard.chat.sampling import Sample
from modelyard.chat.special import SpecialTokens
from modelyard.chat.templates import ChatTemplate
from modelyard.endpoint import Endpoint

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Reward(Protocol):
    async def score(self, conversation: Conversation, samples: list[Sample]) -> list[float]:
        """A number for each sample. Higher is better."""


class LogprobReward:
    """A reply's mean log-probability under the model that wrote it."""

    async def score(self, conversation: Conversation, samples: list[Sample]) -> list[float]:
        if not all(sample.logprobs for sample in samples):
            raise ServiceError("The model's server gave no log-probabilities. Choose another reward_model.")
        return [fmean(sample.logprobs) for sample in samples]


class Transcript:
    """For a classifier with no chat template: the instructions, then `name: message` on each line."""

    source = ""

    def render(self, conversation: Conversation, *, to_answer: bool = True) -> str:
        lines = [f"{conversation.speaker(turn)}: {turn.message}" for turn in conversation.chat_history]
        return "\n".join(filter(None, [conversation.instructions, *lines]))


class ClassifierReward:
    """A sequence classifier behind vLLM's classify API: its one logit, or else its last class."""

    def __init__(self, endpoint: Endpoint, tokenizer: "PreTrainedTokenizerBase | None" = None) -> None:
        """`tokenizer` is the classifier's own. Without its chat template, it reads a plain transcript."""
        self._endpoint = endpoint
        self._renderer: Renderer = Transcript()
        if tokenizer is not None and tokenizer.chat_template:
            # Reward models are mostly trained without a system turn.
            self._renderer = ChatTemplate(tokenizer, system_turn=False)
        self._special = None if tokenizer is None else SpecialTokens(tokenizer, self._renderer.source)
        self._thread = ThreadPoolExecutor(
            1, "reward"
        )  # Its own, so that a slow template delays no other model.

    async def score(self, conversation: Conversation, samples: list[Sample]) -> list[float]:
        texts = await asyncio.get_running_loop().run_in_executor(
            self._thread, self._texts, conversation, samples
        )
        rows = await classify(
            self._endpoint,
            texts,
            add_special_tokens=isinstance(self._renderer, Transcript),
            # The server knows its own context. The reply is at the end, so the start is cut.
            truncate_prompt_tokens=-1,
            truncation_side="left",
        )
        return [logits[0] if len(logits) == 1 else log_softmax(logits)[-1] for logits in rows]

    def _texts(self, conversation: Conversation, samples: list[Sample]) -> list[str]:
        answered = (conversation.followed_by(conversation.bot_name, each.text) for each in samples)
        return [self._renderer.render(self._escaper.escape(each), to_answer=False) for each in answered]

    @cached_property
    def _escaper(self) -> Escaper:
        if self._special is None:
            return Escaper(Layout(self._renderer), str)
        return Escaper(Layout(self._renderer, self._special.pattern), self._special.escape_for_server)
