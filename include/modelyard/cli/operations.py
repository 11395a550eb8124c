"""`modelyard protect`, `unprotect`, `deactivate`, `redeploy`, `teardown`, `cancel`, `resubmit` and `add-target`."""

import signal
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.cli.connection import AirflowUrl, ask, installation_to_act_on, route, running_airflow
from modelyard.cli.output import Json, console, print_json, printable, progress, warn
from modelyard.cli.records import SubmissionId
from modelyard.cli.remote import submitting
from modelyard.cli.signals import on_stop_signals
from modelyard.cli.stages import StageReporter
from modelyard.cli.summary import finish_with
from modelyard.errors import ModelyardError
from modelyard.lifecycle.requests import Action, NewTarget, ProtectionRequest, parse
from modelyard.orchestration.rest_client import SUBMIT_DAG, Airflow
from modelyard.orchestration.standalone.environment import require_airflow
from modelyard.submissions.figures import protection
from modelyard.submissions.record import OperationResult, Record

if TYPE_CHECKING:
    from modelyard.installation import Installation
    from modelyard.lifecycle.operations import Outcome

Wait = Annotated[bool, typer.Option(help="Last until the work is done. Without an Airflow it always does.")]

_RESUBMIT = "resubmit"
_MEASURING = (Action.REDEPLOY, Action.ADD_TARGET, _RESUBMIT)


@dataclass(frozen=True)
class Result:
    answer: OperationResult
    green: bool = True
    log: str = ""


def protect(
    submission_id: SubmissionId,
    reason: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it ends, in UTC: 2030-01-31 or 2030-01-31T18:00.")
    ] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Keep a serving model from being deactivated."""
    wish = parse(ProtectionRequest, reason=reason, until=until)

    def here(installation: "Installation") -> OperationResult:
        from modelyard.lifecycle import operations

        return _answer(installation, operations.protect(installation, submission_id, wish))

    _say(
        OperationResult(**ask(url, "POST", route("submissions", submission_id, "protect"), here, wish)),
        as_json,
    )


def unprotect(submission_id: SubmissionId, url: AirflowUrl = None, as_json: Json = False) -> None:
    """End a protection. That of a running A/B test or of a promoted name stays."""

    def here(installation: "Installation") -> OperationResult:
        from modelyard.lifecycle import operations

        return _answer(installation, operations.unprotect(installation, submission_id))

    answer = OperationResult(**ask(url, "POST", route("submissions", submission_id, "unprotect"), here))
    _say(answer, as_json)
    if answer.protections:
        warn("It stays protected until `modelyard unpromote NAME` or `modelyard ab-test end NAME`.")


def deactivate(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Remove a model's service, and keep its files."""
    _operate(Action.DEACTIVATE, submission_id, None, wait, url, as_json)


def redeploy(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Serve an inactive or failed submission again."""
    _operate(Action.REDEPLOY, submission_id, None, wait, url, as_json)


def teardown(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Remove a model's service and files for good. The record stays."""
    _operate(Action.TEARDOWN, submission_id, None, wait, url, as_json)


def cancel(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Stop a submission that is still on its way."""
    _operate(Action.CANCEL, submission_id, None, wait, url, as_json)


def resubmit(
    submission_id: SubmissionId, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False
) -> None:
    """Submit the same again, under the next version."""
    _operate(_RESUBMIT, submission_id, None, wait, url, as_json)


def add_target(
    submission_id: SubmissionId,
    target: Annotated[str, typer.Argument(help="A pool, such as mi300x.")],
    wait: Wait = True,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Build and profile a submission for another pool. Its live service is not touched."""
    _operate(Action.ADD_TARGET, submission_id, parse(NewTarget, target=target).target, wait, url, as_json)


def _operate(
    verb: str, submission_id: str, target: str | None, wait: bool, url: str | None, as_json: bool
) -> None:
    if airflow := running_airflow(url):
        with airflow:
            body = {"target": target} if target else None
            answer = OperationResult(
                **airflow.request("POST", route("submissions", submission_id, verb), json=body)
            )
            result = _follow(airflow, answer) if wait and answer.run else Result(answer)
    else:
        result = _here(verb, submission_id, target)
    if result.log and (verb in _MEASURING or not result.green):
        finish_with(result.answer, green=result.green, as_json=as_json, log=result.log)
    else:
        _say(result.answer, as_json)


def _follow(airflow: Airflow, answer: OperationResult) -> Result:
    assert answer.run
    submission_id, dag_id, run_id = answer.submission_id, answer.run.dag_id, answer.run.run_id
    page = f"{airflow.url}/dags/{dag_id}/runs/{run_id}"
    progress.print(f"Following {page}", style="dim", soft_wrap=True)
    with StageReporter() as reporter:
        if dag_id == SUBMIT_DAG:
            green = submitting.wait(airflow, submission_id, run_id, reporter.update)
        else:
            state: str | None = "queued"
            while state in ("queued", "running"):
                time.sleep(1)
                state, record = airflow.run_state(dag_id, run_id), Record(**airflow.record(submission_id))
                record.stages = [stage for stage in record.stages if stage.run_id == run_id]
                reporter.update(record)
            green = state == "success"
    return Result(answer.model_copy(update=dict(Record(**airflow.record(submission_id)))), green, page)


def _here(verb: str, submission_id: str, target: str | None) -> Result:
    from modelyard.lifecycle import operations, stopping
    from modelyard.orchestration.standalone.operate import carry_out
    from modelyard.orchestration.standalone.run import log_path

    installation = installation_to_act_on()
    if verb not in _MEASURING:  # Quicker than a throwaway Airflow could start.
        outcome = operations.request(installation, Action(verb), submission_id)
        stopping.clean_up(installation, submission_id)
        return Result(_answer(installation, outcome))
    require_airflow()
    if verb == _RESUBMIT:
        outcome = operations.resubmit(installation, submission_id, SUBMIT_DAG)
    else:
        outcome = operations.request(installation, Action(verb), submission_id, target)
    if not outcome.order:
        return Result(_answer(installation, outcome))
    operation = None if verb == _RESUBMIT else outcome.order.conf
    try:
        with on_stop_signals(signal.default_int_handler), StageReporter() as reporter:
            green = carry_out(installation, outcome.submission_id, operation, reporter.update)
    except KeyboardInterrupt:
        raise ModelyardError(f"Cancelled {verb}, and stopped all that it started.") from None
    return Result(_answer(installation, outcome), green, str(log_path(installation, outcome.submission_id)))


def _answer(installation: "Installation", outcome: "Outcome") -> OperationResult:
    from modelyard.submissions.records import get_record

    record = get_record(installation.database, outcome.submission_id)
    return OperationResult(**dict(record), changed=outcome.changed, run=None)


def _say(answer: OperationResult, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    same = "" if answer.changed or answer.run else " Nothing changed."
    console.print(f"{answer.submission_id} is {answer.status}.{same}", soft_wrap=True)
    for hold in answer.protections:
        console.print(f"Protection: {printable(protection(hold))}", soft_wrap=True)
