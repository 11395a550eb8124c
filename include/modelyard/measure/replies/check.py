"""Ask a model for replies as its users will, and judge them."""

import asyncio
from typing import TYPE_CHECKING

from modelyard.chat.conversation import Conversation
from modelyard.chat.path import Chat
from modelyard.measure.replies.conversations import CONVERSATIONS
from modelyard.measure.replies.faults import leaks_marker, repeated_share, speaks_for_user
from modelyard.measure.replies.perplexity import perplexity
from modelyard.measure.replies.settings import ReplyCheckSettings
from modelyard.measure.replies.verdict import CheckedReply, Fault, ReplyCheck, judge

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SHOWN_LENGTH = 500


async def check_replies(
    chat: Chat, tokenizer: "PreTrainedTokenizerBase", rules: ReplyCheckSettings, seed: int = 0
) -> ReplyCheck:
    """Sampling is seeded, so that trying again does not get a broken model through by chance."""
    params = chat.generation_params
    markers = {found[0] for found in chat.layout.tags.finditer(chat.layout.sample)}

    async def check(number: int, conversation: Conversation) -> CheckedReply:
        # vLLM gives a request's candidates consecutive seeds.
        reply = await chat.reply(conversation, seed=(seed * len(CONVERSATIONS) + number) * params.best_of)
        text = reply.model_output
        tokens = min(len(tokenizer.encode(text, add_special_tokens=False)), params.max_output_tokens)
        found: dict[Fault, bool] = {
            "empty": not text,
            "repetition": tokens >= rules.loop_min_tokens
            and repeated_share(text) >= rules.loop_repeated_share,
            "marker": leaks_marker(text, markers),
            "speaks_for_user": speaks_for_user(text, conversation.user_name),
        }
        return CheckedReply(
            message=conversation.chat_history[-1].message,
            reply=text[:_SHOWN_LENGTH],
            faults=[fault for fault, is_there in found.items() if is_there],
            ended=any(each.finish_reason != "length" for each in reply.candidates),
            reasoned=bool(reply.reasoning),
        )

    replies = await asyncio.gather(*(check(*each) for each in enumerate(CONVERSATIONS)))
    measured = await perplexity(chat.endpoint, tokenizer, params.context_length)
    return judge(replies, measured, len(tokenizer), rules)
