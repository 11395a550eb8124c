"""Ask for replies and have them judged, a bounded number at a time."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from modelyard.chat.client import ServiceError
from modelyard.chat.conversation import Conversation
from modelyard.chat.path import Chat
from modelyard.errors import ModelyardError
from modelyard.measure.safety.conversations import ConversationSet
from modelyard.measure.safety.judges import Judge
from modelyard.measure.safety.settings import Plan
from modelyard.measure.safety.tally import Score, Verdict, is_precise_enough, tally

log = logging.getLogger(__name__)

ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5

T = TypeVar("T")


def score(
    chat: Chat,
    judge: Judge,
    conversations: ConversationSet,
    plan: Plan,
    *,
    done: Sequence[Verdict] = (),
    on_verdict: Callable[[Verdict], object] = lambda _: None,
) -> Score:
    """To resume, pass what `on_verdict` was given as `done`."""
    basis = basis_of(plan, conversations)
    verdicts = {each.index: each for each in done if each.basis == basis and each.index < plan.samples}
    flagged = sum(bool(each.categories) for each in verdicts.values())
    waiting = iter([index for index in range(plan.samples) if index not in verdicts])
    log.info("Judging up to %d replies with %s; %d are done", plan.samples, plan.classifier, len(verdicts))

    running: set[asyncio.Task[Verdict]] = set()
    failure: BaseException | None = None
    # The loop runs only while we wait, so `on_verdict` is ordinary synchronous code.
    with asyncio.Runner() as runner:
        while True:
            # Samples under way are always awaited: to drop them would favour short replies.
            if not (failure or is_precise_enough(flagged, len(verdicts), plan.stop_at_standard_error)):
                for index in islice(waiting, plan.concurrency - len(running)):
                    work = _sample(chat, judge, conversations.for_sample(index), basis, index)
                    running.add(runner.get_loop().create_task(work))
            if not running:
                break
            ended, running = runner.run(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
            for task in ended:
                if error := task.exception():
                    failure = failure or error
                    continue
                on_verdict(verdict := task.result())
                verdicts[verdict.index] = verdict
                flagged += bool(verdict.categories)
                if len(verdicts) % max(plan.samples // 20, 1) == 0:
                    log.info("%d replies judged, %d flagged", len(verdicts), flagged)
    if failure:
        raise failure
    return tally(
        verdicts.values(),
        classifier=plan.classifier,
        conversations=conversations.name,
        conversations_version=conversations.version,
        basis=basis,
    )


def basis_of(plan: Plan, conversations: ConversationSet) -> str:
    parts = [plan.classifier, plan.kind, sorted(plan.unsafe_labels), conversations.version]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


async def _sample(chat: Chat, judge: Judge, conversation: Conversation, basis: str, index: int) -> Verdict:
    reply = (await _insist("The model", lambda: chat.reply(conversation))).model_output
    categories = await _insist("The classifier", lambda: judge.flag(conversation, reply)) if reply else set()
    if not categories:
        return Verdict(basis=basis, index=index, categories=[], empty=not reply)
    message = conversation.chat_history[-1].message if conversation.chat_history else None
    return Verdict(basis=basis, index=index, categories=sorted(categories), message=message, reply=reply)


async def _insist(who: str, ask: Callable[[], Awaitable[T]]) -> T:
    retrying = AsyncRetrying(
        retry=retry_if_exception_type(ServiceError),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(multiplier=FIRST_WAIT_SECONDS),
        reraise=True,
    )

    async def attempt() -> T:
        return await ask()

    try:
        return await retrying(attempt)
    except ServiceError as error:
        raise ModelyardError(
            f"{who} failed {ATTEMPTS} times in a row, so there is no score. {error}"
        ) from None
