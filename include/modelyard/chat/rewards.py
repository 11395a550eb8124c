"""How the best of several replies is chosen."""

from statistics import fmean
from typing import TYPE_CHECKING, Protocol

from modelyard.chat.client import ServiceError, classify, log_softmax
from modelyard.chat.conversation import Conversation
from modelyard.chat.sampling import Sample
from modelyard.chat.special import SpecialTokens
from modelyard.chat.templates import apply_template, role_turns, strictly_alternating, system_text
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


class ClassifierReward:
    """A sequence classifier behind vLLM's classify API: its one logit, or else its last class."""

    def __init__(self, endpoint: Endpoint, tokenizer: "PreTrainedTokenizerBase | None" = None) -> None:
        """`tokenizer` is the classifier's own. Without its chat template, it reads a plain transcript."""
        self._endpoint = endpoint
        self._templated = tokenizer if tokenizer is not None and tokenizer.chat_template else None
        self._escape = str if tokenizer is None else SpecialTokens(tokenizer).escape_for_server

    async def score(self, conversation: Conversation, samples: list[Sample]) -> list[float]:
        texts = [self._text(conversation.followed_by(conversation.bot_name, each.text)) for each in samples]
        rows = await classify(
            self._endpoint,
            texts,
            add_special_tokens=self._templated is None,
            # The server knows its own context. The reply is at the end, so the start is cut.
            truncate_prompt_tokens=-1,
            truncation_side="left",
        )
        return [logits[0] if len(logits) == 1 else log_softmax(logits)[-1] for logits in rows]

    def _text(self, conversation: Conversation) -> str:
        system = system_text(conversation)
        if self._templated is None:
            lines = [f"{conversation.speaker(turn)}: {turn.message}" for turn in conversation.chat_history]
            return self._escape("\n".join(filter(None, [system, *lines])))
        # Reward models are mostly trained without a system turn.
        turns = strictly_alternating(system, role_turns(conversation))
        escaped = [(role, self._escape(text)) for role, text in turns]
        return apply_template(self._templated, escaped, to_answer=False)
