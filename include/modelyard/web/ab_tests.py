"""The queue of A/B tests."""

from fastapi import APIRouter

from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle import ab_tests, dispatch
from modelyard.lifecycle.ab_tests import AbTestPage, AddedAbTest, EndedAbTest
from modelyard.lifecycle.decisions import AbTestState, StoredAbTest
from modelyard.lifecycle.requests import AbTest
from modelyard.web.dependencies import CurrentRuns, Limit, Offset

router = APIRouter(prefix="/api/ab-tests", tags=["lifecycle"])


@router.get("")
def list_ab_tests(
    installation: CurrentInstallation, limit: Limit = 50, offset: Offset = 0, state: AbTestState | None = None
) -> AbTestPage:
    """Newest first."""
    return ab_tests.page(installation.database, state=state, limit=limit, offset=offset)


@router.post("")
def add_ab_test(installation: CurrentInstallation, test: AbTest) -> AddedAbTest:
    """Queue a test. It starts at once if it can."""
    return ab_tests.add(installation.database, test, installation.settings)


@router.get("/{name}")
def get_ab_test(installation: CurrentInstallation, name: str) -> StoredAbTest:
    return ab_tests.load(installation.database, name)


@router.post("/{name}/end")
def end_ab_test(installation: CurrentInstallation, runs: CurrentRuns, name: str) -> EndedAbTest:
    """Release its models, and deactivate those that it names."""
    return dispatch.end_test(installation.database, installation.settings, runs, name)
