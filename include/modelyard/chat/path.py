"""Makes every reply: for the chat routes, battles, the stress check and the safety score."""

import asyncio
from typing import TYPE_CHECKING, Literal

from modelyard.chat.conversation import Candidate, Conversation, Reply
from modelyard.chat.prompt import PromptBuilder
from modelyard.chat.rewards import LogprobReward, Reward
from modelyard.chat.sampling import sample
from modelyard.endpoint import Endpoint
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.schema import GenerationParams

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Chat:
    """Holds no connection and no history, so one serves any number of threads and event loops."""

    def __init__(
        self,
        endpoint: Endpoint,
        tokenizer: "PreTrainedTokenizerBase",
        generation_params: GenerationParams,
        formatter: Formatter | Literal["tokenizer"],
        reward: Reward | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.generation_params = generation_params
        self._prompts = PromptBuilder(tokenizer, formatter)
        self._reward = reward or LogprobReward()

    async def reply(self, conversation: Conversation, params: GenerationParams | None = None) -> Reply:
        """Raises `ServiceError` when a server fails, and `BadInput` when no prompt can be made."""
        params = params or self.generation_params
        prompt = await asyncio.to_thread(self._prompts.build, conversation, params.max_input_tokens)
        samples, used = await sample(self.endpoint, prompt.tokens, params, self._prompts.special.pattern)
        scores = await self._reward.score(prompt.conversation, samples)
        candidates = [
            Candidate(text=each.text, score=score, finish_reason=each.finish_reason)
            for each, score in zip(samples, scores, strict=True)
        ]
        # Stopping at once is often the likeliest thing to say, and never the best.
        candidates.sort(key=lambda candidate: (bool(candidate.text), candidate.score), reverse=True)
        return Reply(
            model_input=prompt.text,
            model_output=candidates[0].text,
            candidates=candidates,
            input_tokens=len(prompt.tokens),
            output_tokens=used,
        )
