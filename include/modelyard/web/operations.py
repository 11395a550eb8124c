"""Lifecycle by hand. Each route answers with the record, whether it `changed`, and the `run` that follows."""

from dataclasses import asdict
from typing import Annotated, Protocol

from fastapi import APIRouter, Depends

from modelyard.errors import ModelyardError
from modelyard.gateway.routes import CurrentInstallation, SubmissionId
from modelyard.installation import Installation
from modelyard.lifecycle import operations
from modelyard.lifecycle.operations import Order, Outcome
from modelyard.lifecycle.requests import OPERATE_DAG, Action, NewTarget, ProtectionRequest
from modelyard.orchestration.rest_client import SUBMIT_DAG
from modelyard.submissions.record import OperationResult, RunId
from modelyard.submissions.records import get_record
from modelyard.submissions.status import Status, change_status
from modelyard.submissions.submissions import Run

router = APIRouter(prefix="/api/submissions/{submission_id}", tags=["lifecycle"])


class Runs(Protocol):
    def require(self, dag_id: str) -> None:
        """Raise unless the DAG can run, so that no status changes without the work that follows from it."""

    def under_way(self, order: Order) -> Run | None:
        """A run that is already doing the same work."""

    def knows(self, run: Run) -> bool:
        """One in a laptop's throwaway Airflow cannot be followed here."""

    def start(self, order: Order) -> None: ...


def airflows_runs() -> Runs:
    from modelyard.orchestration.internals.runs import AirflowRuns

    return AirflowRuns()


CurrentRuns = Annotated[Runs, Depends(airflows_runs)]


@router.post("/protect")
def protect(
    installation: CurrentInstallation, submission_id: SubmissionId, wish: ProtectionRequest | None = None
) -> OperationResult:
    """Keep a serving model from being deactivated."""
    return _answer(installation, operations.protect(installation, submission_id, wish or ProtectionRequest()))


@router.post("/unprotect")
def unprotect(installation: CurrentInstallation, submission_id: SubmissionId) -> OperationResult:
    """End a protection. That of a running A/B test or of a name stays."""
    return _answer(installation, operations.unprotect(installation, submission_id))


@router.post("/deactivate")
def deactivate(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Remove the service and keep the files."""
    return _operate(installation, runs, Action.DEACTIVATE, submission_id)


@router.post("/redeploy")
def redeploy(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Serve an inactive or failed submission again."""
    return _operate(installation, runs, Action.REDEPLOY, submission_id)


@router.post("/teardown")
def teardown(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Remove the service and the files. The record stays."""
    return _operate(installation, runs, Action.TEARDOWN, submission_id)


@router.post("/cancel")
def cancel(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Stop a submission that is still on its way."""
    return _operate(installation, runs, Action.CANCEL, submission_id)


@router.post("/add-target")
def add_target(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId, wish: NewTarget
) -> OperationResult:
    """Build and profile the submission for another pool. Its live service is not touched."""
    return _operate(installation, runs, Action.ADD_TARGET, submission_id, wish.target)


@router.post("/resubmit")
def resubmit(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Submit the same again, under the next version. The answer is the new submission's record."""
    runs.require(SUBMIT_DAG)
    return _follow(installation, runs, operations.resubmit(installation, submission_id, SUBMIT_DAG))


def _operate(
    installation: Installation, runs: Runs, action: Action, submission_id: str, target: str | None = None
) -> OperationResult:
    runs.require(OPERATE_DAG)
    return _follow(installation, runs, operations.request(installation, action, submission_id, target))


def _follow(installation: Installation, runs: Runs, outcome: Outcome) -> OperationResult:
    if not (order := outcome.order):
        earlier = outcome.earlier
        return _answer(installation, outcome, earlier if earlier and runs.knows(earlier) else None)
    if not outcome.changed and (run := runs.under_way(order)):
        return _answer(installation, outcome, run)
    try:
        runs.start(order)
    except ModelyardError as error:
        change_status(
            installation.database,
            outcome.submission_id,
            Status.FAILED,
            str(error),
            only_from=[Status.PENDING],
        )
        raise
    return _answer(installation, outcome, order.run)


def _answer(installation: Installation, outcome: Outcome, run: Run | None = None) -> OperationResult:
    record = get_record(installation.database, outcome.submission_id)
    return OperationResult(**dict(record), changed=outcome.changed, run=RunId(**asdict(run)) if run else None)
