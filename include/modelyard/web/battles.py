"""Ask for a pair of replies, vote on it, list what has been decided, and import files."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from dataclasses import asdict
from datetime import datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, Field

from modelyard.errors import BadInput
from modelyard.gateway.routes import CurrentInstallation
from modelyard.orchestration.rights import FOR_SUBMITTERS
from modelyard.ranking import battles, pairs
from modelyard.ranking.arena import draw_pair
from modelyard.ranking.pairs import BlindPair, PairRequest, Result, Vote
from modelyard.web.dependencies import Limit

router = APIRouter(prefix="/api/battles", tags=["battles"])

IMPORT_PATH = f"{router.prefix}/import"
MAX_UPLOAD_BYTES = 2**30


class StoredBattle(Result):
    id: int
    source: battles.Source
    model_labelled: bool
    judge: str | None = Field(description="The model that decided it, if one did.")
    at: datetime


class BattlePage(BaseModel):
    battles: list[StoredBattle]


class ImportResult(BaseModel, extra="allow"):
    added: int
    already_stored: int
    rating_groups: int | None = Field(description="More than 1 means that some models never met.")


@router.post("", response_model_exclude_defaults=True, openapi_extra=FOR_SUBMITTERS)
async def ask_for_pair(installation: CurrentInstallation, request: PairRequest) -> BlindPair:
    """Two deployed models continue the conversation, unnamed and in random order."""
    minimum = installation.settings.family_friendly.minimum
    open_chat = partial(installation.chats.open_for_battle, minimum=minimum)
    pair = await draw_pair(installation.database, open_chat, request.conversation(), minimum)
    return await asyncio.to_thread(pairs.offer, installation.database, request, pair)


@router.post("/{battle_id}/vote", openapi_extra=FOR_SUBMITTERS)
def vote(
    installation: CurrentInstallation,
    battle_id: Annotated[str, fastapi.Path(pattern=pairs.BATTLE_ID)],
    given: Vote,
) -> Result:
    """Count the vote and reveal the models. Repeating it changes nothing; changing it is a 409."""
    return pairs.decide(installation.database, battle_id, given, installation.settings.ratings)


@router.get("")
def list_battles(
    installation: CurrentInstallation,
    limit: Limit = 50,
    before: Annotated[int | None, Query(ge=1, lt=2**31, description="The last page's last `id`.")] = None,
) -> BattlePage:
    """Newest first."""
    rows = battles.list_battles(installation.database, limit=limit, before=before)
    return BattlePage(battles=[StoredBattle(**row) for row in rows])


async def uploaded_file(request: Request, file_name: str = "The file") -> AsyncIterator[Path]:
    """The request's body, on disk. Errors name it `file_name`."""
    with tempfile.NamedTemporaryFile(prefix="modelyard-") as copy:
        async for chunk in request.stream():
            if copy.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                message = f"{file_name} is larger than the limit of 1 GiB. Import it in parts."
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            copy.write(chunk)
        copy.flush()
        try:
            yield Path(copy.name)
        except BadInput as error:
            raise BadInput(str(error).replace(copy.name, file_name)) from None


@router.post("/import", openapi_extra=FOR_SUBMITTERS)
def import_file(
    installation: CurrentInstallation,
    file: Annotated[Path, Depends(uploaded_file)],
    dry_run: bool = False,
    as_new: bool = False,
) -> ImportResult:
    """Store the battles of the file that is the body, and rate again, as `modelyard battles import` does."""
    # SciPy takes a second to load, which no other route should wait for.
    from modelyard.ranking.files.reader import read_battles
    from modelyard.ranking.imports import import_battles
    from modelyard.ranking.ratings.stored import rate_all

    database, settings = installation.database, installation.settings.ratings
    found = read_battles(file, known=battles.submission_ids(database))
    imported = import_battles(database, found, settings, as_new=as_new, dry_run=dry_run)
    groups = None if dry_run else len(rate_all(database, settings).groups)
    return ImportResult(**asdict(imported), rating_groups=groups)
