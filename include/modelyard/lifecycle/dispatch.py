"""Hand the work that follows a request to Airflow, once, and answer with the record."""

from dataclasses import asdict
from typing import Protocol

from modelyard.canaries import steps
from modelyard.canaries.settings import LEAST_AUTO_SHARE
from modelyard.db.database import Database
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import ab_tests, names, operations, rollbacks, stopping
from modelyard.lifecycle.ab_tests import EndedAbTest
from modelyard.lifecycle.operations import Outcome, RunRequest
from modelyard.lifecycle.requests import OPERATE_DAG, Action, Promotion, check_name
from modelyard.settings.schema import Settings
from modelyard.submissions.record import OperationResult, RunId
from modelyard.submissions.records import shown_record
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import Run


class Runs(Protocol):
    def require(self, dag_id: str) -> None:
        """Raise unless the DAG can run, so that no status changes without the work that follows from it."""

    def is_paused(self, dag_id: str) -> bool: ...

    def under_way(self, request: RunRequest) -> Run | None:
        """A run that is already doing the same work."""

    def knows(self, run: Run) -> bool:
        """False for a run of a throwaway Airflow, which cannot be followed."""

    def start(self, request: RunRequest) -> None: ...


def operate(
    installation: Installation,
    runs: Runs,
    action: Action,
    submission_id: str,
    target: str | None = None,
    *,
    replicas: int | None = None,
) -> OperationResult:
    runs.require(OPERATE_DAG)
    outcome = operations.request(installation, action, submission_id, target, replicas=replicas)
    return result(installation, outcome, _start(installation.database, runs, outcome))


def resubmit(installation: Installation, runs: Runs, submission_id: str, submit_dag: str) -> OperationResult:
    runs.require(submit_dag)
    outcome = operations.resubmit(installation, submission_id, submit_dag)
    return result(installation, outcome, _start(installation.database, runs, outcome))


def promote(database: Database, settings: Settings, name: str, asked: Promotion) -> names.MovedName:
    model, minimum = asked.submission_id, settings.family_friendly.minimum
    share = asked.share or (settings.canary.shares[0] if asked.auto else 1)
    if share == 1:
        return names.promote(database, name, model, settings.lifecycle, minimum, force=asked.force)
    with database.write(lock=names.LOCK) as connection:
        if not asked.share and (step := steps.open_step(connection, check_name(name))):
            share = max(step.share, LEAST_AUTO_SHARE)
        return names.give_share(connection, name, model, share, minimum, auto=asked.auto, force=asked.force)


def roll_back(installation: Installation, runs: Runs, name: str) -> bool:
    """Return whether anything changed. The run that redeploys a previous model also switches the name."""
    database, rules = installation.database, installation.settings.lifecycle
    minimum = installation.settings.family_friendly.minimum
    with database.read() as connection:
        if not (offer := rollbacks.possible(connection, found := names.require(connection, name), minimum)):
            rollbacks.refuse_if_unclear(connection, found)
    if not offer or offer.kind != "redeploys":
        return names.roll_back(database, name, rules, minimum).changed
    operate(installation, runs, Action.REDEPLOY, offer.to_id)
    changed = rollbacks.ask(database, name, offer.to_id)
    rollbacks.finish(database, offer.to_id, rules, minimum)  # In case the run was quicker.
    return changed


def end_test(database: Database, settings: Settings, runs: Runs, name: str) -> EndedAbTest:
    if ab_tests.load(database, name).deactivate:
        runs.require(OPERATE_DAG)
    ended = ab_tests.end_by_hand(database, name, settings)
    for submission_id in ended.deactivated:
        runs.start(operations.new_run(Action.DEACTIVATE, submission_id))
    return ended


def _start(database: Database, runs: Runs, outcome: Outcome) -> Run | None:
    for member in outcome.members:
        _start(database, runs, member)
    if not (request := outcome.next_run):
        return outcome.earlier if outcome.earlier and runs.knows(outcome.earlier) else None
    if not outcome.changed and (run := runs.under_way(request)):
        return run
    try:
        runs.start(request)
    except ModelyardError as error:
        # Not if it is pending for another run, which a clean-up or a scaling does not concern.
        owner = request.run if request.run.dag_id == OPERATE_DAG else None
        stopping.mark(database, outcome.submission_id, Status.FAILED, str(error), owner=owner)
        raise
    return request.run


def result(installation: Installation, outcome: Outcome, run: Run | None = None) -> OperationResult:
    record = shown_record(installation.database, outcome.submission_id, installation.settings)
    return OperationResult(**dict(record), changed=outcome.changed, run=RunId(**asdict(run)) if run else None)
