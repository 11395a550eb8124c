"""Makes every reply: for the chat routes, battles, the stress check and the safety score."""

from typing import TYPE_CHECKING, Literal

from modelyard.chat.conversation import Candidate, Conversation, Reply
from modelyard.chat.layout import Layout
from modelyard.chat.prompt import shared_builder
from modelyard.chat.rewards import LogprobReward, Reward
from modelyard.chat.sampling import Sampler, Stops
from modelyard.endpoint import Endpoint
from modelyard.submissions.formatter import Formatter
from modelyard.submissions.schema import GenerationParams

if TYPE_CHECKING:
    from aiohttp import ClientSession
    from transformers import PreTrainedTokenizerBase


class Chat:
    """Holds no history. Without a `session` it holds no connection either, and serves any event loop."""

    def __init__(
        self,
        endpoint: Endpoint,
        tokenizer: "PreTrainedTokenizerBase",
        generation_params: GenerationParams,
        formatter: Formatter | Literal["tokenizer"],
        reward: Reward | None = None,
        session: "ClientSession | None" = None,
    ) -> None:
        self.endpoint = endpoint
        self.generation_params = generation_params
        self._prompts = shared_builder(tokenizer, formatter)
        self._reward = reward or LogprobReward()
        self._session = session

    @property
    def layout(self) -> Layout:
        return self._prompts.layout

    async def prepare(self) -> Layout:
        """The layout, for an event loop: working it out runs the model's template."""
        return await self._prompts.prepare()

    async def reply(
        self,
        conversation: Conversation,
        params: GenerationParams | None = None,
        *,
        truncate: bool = True,
        seed: int | None = None,
    ) -> Reply:
        """Raises `ServiceError` when a server fails, and `BadInput` when no prompt can be made.

        Without `truncate`, what would cut the instructions or the newest message is refused.
        """
        return await self.best_of(await self.sampler(conversation, params, truncate=truncate, seed=seed))

    async def sampler(
        self,
        conversation: Conversation,
        params: GenerationParams | None = None,
        *,
        truncate: bool = True,
        seed: int | None = None,
    ) -> Sampler:
        """The first half of `reply`: the prompt, ready to be sent."""
        params = params or self.generation_params
        prompt = await self._prompts.build_soon(conversation, params.max_input_tokens, truncate=truncate)
        words = self.layout.stopping_words if params.stopping_words is None else params.stopping_words
        stops = Stops(words, self.layout.end_tags, self._prompts.special)
        return Sampler(self.endpoint, self._session, prompt, params, stops, seed)

    async def best_of(self, sampler: Sampler) -> Reply:
        """The second half: sample the candidates, and let the reward pick one."""
        prompt = sampler.prompt
        samples, used = await sampler.sample()
        scores = await self._reward.score(prompt.conversation, samples)
        # Stopping at once is often the likeliest thing to say, and never the best.
        ranked = sorted(
            zip(samples, scores, strict=True), key=lambda pair: (bool(pair[0].text), pair[1]), reverse=True
        )
        best = ranked[0][0]
        return Reply(
            model_input=prompt.text,
            model_output=best.text,
            candidates=[
                Candidate(text=each.text, score=score, finish_reason=each.finish_reason)
                for each, score in ranked
            ],
            input_tokens=len(prompt.tokens),
            output_tokens=used,
            reasoning=best.reasoning,
            dropped_messages=prompt.dropped_messages,
            truncated=prompt.truncated,
        )
