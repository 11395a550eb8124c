"""The pages for chat and battles."""

from fastapi import APIRouter, Request, Response

from modelyard.db.database import Database
from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle import names
from modelyard.lifecycle.minimum import open_to_users
from modelyard.submissions import ids
from modelyard.submissions.records import model_names
from modelyard.web.pages.responses import MAX_CHOICES, PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)


@router.get("/chat")
def chat(request: Request, installation: CurrentInstallation, model: str = "") -> Response:
    """`model` is an id or a promoted name."""
    database = installation.database
    serving = open_to_users(database, installation.settings.family_friendly.minimum)
    asked = [each for each in serving if each == ids.as_typed(model)]
    offered = list(dict.fromkeys([*asked, *serving]))[:MAX_CHOICES]
    titles = model_names(database, offered)
    choices = {each: each if titles[each] == each else f"{titles[each]} ({each})" for each in offered}
    name = next((each for each in names.all_names(database) if each.name.lower() == model.lower()), None)
    if name and name.submission_id in serving:
        asked, choices = [name.name], {name.name: f"{name.name} ({name.submission_id})"} | choices
    its_page = f"names/{name.name}" if name else _page_of(database, ids.as_typed(model))
    return page(request, "chat", models=choices, model=model, is_offered=bool(asked), its_page=its_page)


def _page_of(database: Database, submission_id: str) -> str | None:
    exists = submission_id.isprintable() and model_names(database, [submission_id])
    return f"submissions/{submission_id}" if exists else None


@router.get("/battle")
def battle(request: Request, installation: CurrentInstallation) -> Response:
    serving = open_to_users(installation.database, installation.settings.family_friendly.minimum)
    return page(request, "battle", serving=len(serving))
