"""Promoted names."""

from fastapi import APIRouter

from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle import names
from modelyard.lifecycle.names import CheckedName, MovedName, NamePage, RemovedName
from modelyard.lifecycle.requests import Promotion
from modelyard.web.dependencies import Limit, Offset

router = APIRouter(prefix="/api/names", tags=["lifecycle"])


@router.get("")
def list_names(installation: CurrentInstallation, limit: Limit = 50, offset: Offset = 0) -> NamePage:
    """Sorted by name."""
    return names.page(
        installation.database, installation.settings.family_friendly.minimum, limit=limit, offset=offset
    )


@router.get("/{name}")
def get_name(installation: CurrentInstallation, name: str) -> CheckedName:
    database = installation.database
    return names.check(database, names.load(database, name), installation.settings.family_friendly.minimum)


@router.put("/{name}")
def promote(installation: CurrentInstallation, name: str, body: Promotion) -> MovedName:
    """Point a name at a serving submission, and protect it."""
    settings = installation.settings
    return names.promote(
        installation.database,
        name,
        body.submission_id,
        settings.lifecycle,
        settings.family_friendly.minimum,
        force=body.force,
    )


@router.post("/{name}/rollback")
def roll_back(installation: CurrentInstallation, name: str) -> MovedName:
    """Undo the name's last promotion."""
    settings = installation.settings
    return names.roll_back(installation.database, name, settings.lifecycle, settings.family_friendly.minimum)


@router.delete("/{name}")
def unpromote(installation: CurrentInstallation, name: str) -> RemovedName:
    return names.unpromote(installation.database, name, installation.settings.lifecycle)
