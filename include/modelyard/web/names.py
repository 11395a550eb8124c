"""Promoted names and their canaries."""

from fastapi import APIRouter

from modelyard.canaries import periods
from modelyard.canaries.periods import Period
from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle import dispatch, name_reports, names
from modelyard.lifecycle.name_reports import ChangedName, NamePage, NameReport
from modelyard.lifecycle.names import RemovedName
from modelyard.lifecycle.requests import Promotion
from modelyard.submissions.record import NameChange
from modelyard.web.dependencies import CurrentRuns, Limit, Offset

router = APIRouter(prefix="/api/names", tags=["lifecycle"])


@router.get("")
def list_names(installation: CurrentInstallation, limit: Limit = 50, offset: Offset = 0) -> NamePage:
    """Sorted by name."""
    return name_reports.page(installation.database, installation.settings, limit=limit, offset=offset)


@router.get("/{name}")
def get_name(installation: CurrentInstallation, name: str) -> NameReport:
    return name_reports.report(
        installation.database, installation.settings, names.load(installation.database, name)
    )


@router.get("/{name}/history")
def get_history(installation: CurrentInstallation, name: str) -> list[NameChange]:
    """Its last 200 changes, newest first."""
    return name_reports.history(installation.database, name)


@router.get("/{name}/periods")
def get_periods(installation: CurrentInstallation, name: str) -> list[Period]:
    """The figures of its latest canary's two sides over time."""
    return periods.of_latest_canary(installation.database, names.load(installation.database, name).name)


@router.put("/{name}")
def promote(installation: CurrentInstallation, name: str, body: Promotion) -> ChangedName:
    """Give a serving submission all of a name's traffic, or a share of it, and protect it."""
    moved = dispatch.promote(installation.database, installation.settings, name, body)
    return ChangedName(**vars(get_name(installation, name)), changed=moved.changed, overrode=moved.overrode)


@router.post("/{name}/rollback")
def roll_back(installation: CurrentInstallation, runs: CurrentRuns, name: str) -> ChangedName:
    """End the canary, or undo the last promotion. A previous model that has stopped is redeployed first."""
    changed = dispatch.roll_back(installation, runs, name)
    return ChangedName(**vars(get_name(installation, name)), changed=changed)


@router.delete("/{name}")
def unpromote(installation: CurrentInstallation, name: str) -> RemovedName:
    return names.unpromote(installation.database, name, installation.settings.lifecycle)
