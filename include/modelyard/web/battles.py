"""Ask for a pair of replies, vote on it, and list what has been decided."""

import asyncio
import functools
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from modelyard.chat.conversation import Conversation
from modelyard.chat.opening import open_chat
from modelyard.gateway.routes import CurrentInstallation
from modelyard.ranking import battles
from modelyard.ranking.arena import draw_pair
from modelyard.typed import Typed
from modelyard.web.paging import Limit

router = APIRouter(prefix="/api/battles", tags=["battles"])

Winner = Literal["model_a", "model_b", "tie"]


class BlindPair(BaseModel):
    """Only the text: a prompt, or the number of candidates, could give a model away."""

    battle_id: str = Field(description="For one vote, within 24 hours.")
    reply_a: str
    reply_b: str


class Vote(Typed):
    winner: Winner


class Result(BaseModel):
    model_a: str
    model_b: str
    winner: Winner


class StoredBattle(Result):
    id: int
    source: battles.Source
    model_labelled: bool
    judge: str | None = Field(description="The model that decided it, if one did.")
    at: datetime


class BattlePage(BaseModel):
    battles: list[StoredBattle]


@router.post("")
async def ask_for_pair(installation: CurrentInstallation, conversation: Conversation) -> BlindPair:
    """Two deployed models continue the conversation, unnamed and in random order."""
    pair = await draw_pair(installation.database, functools.partial(open_chat, installation), conversation)
    battle_id = await asyncio.to_thread(battles.open_pair, installation.database, pair.model_a, pair.model_b)
    return BlindPair(battle_id=battle_id, reply_a=pair.reply_a, reply_b=pair.reply_b)


@router.post("/{battle_id}/vote")
def vote(
    installation: CurrentInstallation, battle_id: Annotated[str, Path(pattern=r"^[\w-]+$")], given: Vote
) -> Result:
    """Count the vote and reveal the models. Repeating it changes nothing; changing it is a 409."""
    battle = battles.vote(installation.database, battle_id, given.winner, installation.settings.ratings)
    return Result(model_a=battle.model_a, model_b=battle.model_b, winner=given.winner)


@router.get("")
def list_battles(
    installation: CurrentInstallation,
    limit: Limit = 50,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="The last page's last `id`.")] = None,
) -> BattlePage:
    """Newest first."""
    rows = battles.list_battles(installation.database, limit=limit, before=before)
    return BattlePage(battles=[StoredBattle(**row) for row in rows])
