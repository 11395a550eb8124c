"""Have two serving models answer the same conversation."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from modelyard.chat.conversation import Conversation, Reply
from modelyard.chat.members import Responder
from modelyard.db.database import Database
from modelyard.db.tables import submissions
from modelyard.errors import ModelyardError
from modelyard.lifecycle.minimum import open_to_users
from modelyard.ranking.matchmaking import Contender, choose_pair
from modelyard.submissions.status import SERVING, WrongStatus

log = logging.getLogger(__name__)

_MAX_FAILED_MODELS = 5
_OPENING = threading.Lock()


class TooFewModels(WrongStatus):
    pass


@dataclass(frozen=True)
class Pair:
    model_a: str
    model_b: str
    reply_a: str
    reply_b: str
    truncated: bool
    """One of the models read only part of the instructions or of the newest message."""


def contenders(database: Database, minimum: float | None) -> list[Contender]:
    columns = submissions.c
    query = sa.select(columns.submission_id, columns.num_battles, columns.celo_rating, columns.rating_group)
    serving = database.rows(query.where(columns.status.in_(SERVING)))
    allowed = set(open_to_users(database, minimum))
    found = [Contender(*row) for row in serving if row.submission_id in allowed]
    if len(found) < 2 <= len(serving):
        raise TooFewModels(
            f"A battle needs two models that have met family_friendly.minimum, and {len(found)} of "
            f"{len(serving)} have. Wait for their scores, or deploy another."
        )
    if len(found) < 2:
        raise TooFewModels(
            f"A battle needs two deployed models, and there are {len(serving)}. Deploy another."
        )
    return found


async def draw_pair(
    database: Database,
    open_chat: Callable[[str], Responder],
    conversation: Conversation,
    minimum: float | None,
) -> Pair:
    def open_one_at_a_time(model: str) -> Responder:
        with _OPENING:  # Or battles that start together would each load the same tokenizer.
            return open_chat(model)

    async def get_reply(model: str) -> Reply:
        chat = await asyncio.to_thread(open_one_at_a_time, model)
        return await chat.reply(conversation)

    return await pair_among(await asyncio.to_thread(contenders, database, minimum), get_reply)


async def pair_among(left: Sequence[Contender], get_reply: Callable[[str], Awaitable[Reply]]) -> Pair:
    """A model that fails is replaced. Having no battles, it would otherwise be drawn again and again."""
    random = np.random.default_rng()
    replies: dict[str, Reply] = {}
    failures: dict[str, ModelyardError] = {}

    async def ask(model: str) -> None:
        try:
            replies[model] = reply = await get_reply(model)
            if reply.truncated:
                log.warning("%s had to cut its prompt in this battle: %s", model, ", ".join(reply.truncated))
        except ModelyardError as error:
            log.warning("%s is left out of this battle: %s", model, error)
            failures[model] = error

    while len(left) >= 2 and len(failures) < _MAX_FAILED_MODELS:
        a, b = choose_pair(left, random)
        await asyncio.gather(*(ask(model) for model in (a, b) if model not in replies))
        if a in replies and b in replies:
            truncated = bool(replies[a].truncated or replies[b].truncated)
            return Pair(a, b, replies[a].model_output, replies[b].model_output, truncated)
        left = [each for each in left if each.submission_id not in failures]
    raise failures.popitem()[1]
