"""Lifecycle by hand. Each route answers with the record, whether it `changed`, and the `run` that follows."""

from fastapi import APIRouter

from modelyard.gateway.routes import CurrentInstallation, SubmissionId
from modelyard.lifecycle import dispatch, protections
from modelyard.lifecycle.operations import Outcome
from modelyard.lifecycle.requests import (
    DESCRIPTIONS,
    SUBMIT_DAG,
    Action,
    NewTarget,
    ProtectionRequest,
    Scaling,
)
from modelyard.orchestration.rights import FOR_SUBMITTERS
from modelyard.submissions.record import OperationResult
from modelyard.web.dependencies import CurrentRuns

router = APIRouter(prefix="/api/submissions/{submission_id}", tags=["lifecycle"])


@router.post("/protect")
def protect(
    installation: CurrentInstallation, submission_id: SubmissionId, body: ProtectionRequest | None = None
) -> OperationResult:
    """Keep a serving model from being deactivated."""
    changed = protections.protect(installation.database, submission_id, body or ProtectionRequest())
    return dispatch.result(installation, Outcome(submission_id, changed))


@router.post("/unprotect")
def unprotect(installation: CurrentInstallation, submission_id: SubmissionId) -> OperationResult:
    """End a protection. That of a running A/B test, a name or a blend stays."""
    changed = protections.unprotect(installation.database, submission_id)
    return dispatch.result(installation, Outcome(submission_id, changed))


@router.post("/add-target")
def add_target(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId, body: NewTarget
) -> OperationResult:
    """Build and profile the submission for another pool. Its live service is not touched."""
    return dispatch.operate(installation, runs, Action.ADD_TARGET, submission_id, body.target)


@router.post("/scale")
def scale(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId, body: Scaling
) -> OperationResult:
    """Set how many replicas serve it. A shared service has as many as its most demanding user asks for."""
    return dispatch.operate(installation, runs, Action.SCALE, submission_id, replicas=body.replicas)


@router.post("/resubmit", openapi_extra=FOR_SUBMITTERS)
def resubmit(
    installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
) -> OperationResult:
    """Submit the same again, under the next version. The answer is the new submission's record."""
    return dispatch.resubmit(installation, runs, submission_id, SUBMIT_DAG)


def _add_route(action: Action) -> None:
    @router.post(f"/{action}", name=action.value, description=DESCRIPTIONS[action])
    def operate(
        installation: CurrentInstallation, runs: CurrentRuns, submission_id: SubmissionId
    ) -> OperationResult:
        return dispatch.operate(installation, runs, action, submission_id)


for _action in DESCRIPTIONS:
    _add_route(_action)
