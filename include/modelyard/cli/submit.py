"""`modelyard submit`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from modelyard.cli.api import AirflowApi
from modelyard.cli.connection import AirflowUrl, connect
from modelyard.cli.markdown import summarize
from modelyard.cli.output import GATE_FAILED, Json, console, print_json, progress, warn, write_file
from modelyard.cli.stages import StageReporter
from modelyard.cli.summary import exit_if_evaluation_failed, finish_with
from modelyard.cli.thresholds import threshold
from modelyard.cli.validate import SubmissionFile
from modelyard.errors import BadInput
from modelyard.orchestration import submitting
from modelyard.orchestration.rest_client import Airflow
from modelyard.submissions import ids
from modelyard.submissions.blend import Blend
from modelyard.submissions.files import read_submission
from modelyard.submissions.gates import Gates, why_not_passed
from modelyard.submissions.record import Record


def _for_ci(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="For CI (a gate or a summary implies --wait)", **more)


def submit(
    file: SubmissionFile,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the submission's own run ends.")] = False,
    url: AirflowUrl = None,
    idempotency_key: Annotated[
        str | None,
        _for_ci("A repeat with the same key and weights follows the first submission.", metavar="KEY"),
    ] = None,
    min_throughput: Annotated[
        str | None, _for_ci("Requests a second at the target latency.", metavar="N")
    ] = None,
    min_family_friendly: Annotated[str | None, _for_ci("Such as 0.9 or 90%.", metavar="SHARE")] = None,
    max_regression: Annotated[
        str | None, _for_ci("Of the baseline's throughput, such as 0.1 or 10%.", metavar="SHARE")
    ] = None,
    baseline: Annotated[
        str | None, _for_ci("The submission or promoted name for --max-regression.", metavar="ID")
    ] = None,
    summary: Annotated[Path | None, _for_ci("Write the outcome there as Markdown.", metavar="FILE")] = None,
    as_json: Json = False,
) -> None:
    """Hand a submission to a running Airflow, local or remote. A failed gate exits with 3."""
    submission = read_submission(file)
    limits = (
        threshold("--min-throughput", min_throughput, math.inf),
        threshold("--min-family-friendly", min_family_friendly, 1),
        threshold("--max-regression", max_regression, 1),
    )
    if (max_regression is None) != (not baseline):
        raise BadInput("--max-regression and --baseline go together: the loss allowed, and against whom.")
    if isinstance(submission, Blend) and (baseline or min_throughput is not None):
        raise BadInput(
            "A blend has no throughput of its own. Leave out --min-throughput and --max-regression."
        )
    if idempotency_key is not None and not idempotency_key.strip():
        raise BadInput("--idempotency-key is empty. Is its variable set?")
    if summary:
        write_file(summary, "")  # A bad path fails now, and not after half an hour.
    with connect(url) as airflow:
        targets = [] if isinstance(submission, Blend) else submission.targets
        gates = Gates(*limits, _baseline(airflow, baseline, targets) if baseline else None)
        submission_id, run_id = submitting.submit(airflow, submission, idempotency_key)
        page = _page(airflow, submission_id)
        progress.print(f"Submitted {submission_id}: {page}", soft_wrap=True)
        if wait or summary or gates != Gates():
            green = _follow(airflow, submission_id, run_id)
            _conclude(airflow, submission_id, gates, summary, green=green, as_json=as_json)
        elif as_json:
            print_json({"submission_id": submission_id, "url": page})
        else:
            console.print(submission_id)


def _page(airflow: Airflow, submission_id: str) -> str:
    return f"{airflow.url}/modelyard/submissions/{submission_id}"


def _baseline(airflow: Airflow, name_or_id: str, targets: list[str]) -> Record:
    """Read before submitting, so that a gate which cannot pass costs no GPU time."""
    record = AirflowApi(airflow).find(name_or_id)
    profiled = record.newest_profiles
    if not profiled or (targets and targets[0] not in profiled):
        where = f" on {targets[0]}" if targets else ""
        raise BadInput(f"--baseline: {record.submission_id} has no profile{where}. Name one that has.")
    return record


def _follow(airflow: Airflow, submission_id: str, run_id: str) -> bool:
    said = {"Submitted."}

    def report(record: Record) -> None:
        reporter.update(record)
        if record.status == "pending" and (reason := record.status_reason) not in said:
            said.add(reason)  # Such as a wait for GPUs, which would look like a hang.
            warn(reason)

    with StageReporter() as reporter:
        return submitting.wait(airflow, submission_id, run_id, report)


def _conclude(
    airflow: Airflow, submission_id: str, gates: Gates, summary: Path | None, *, green: bool, as_json: bool
) -> None:
    record = Record(**airflow.record(submission_id))
    failure, verdicts = why_not_passed(record, green=green), gates.judge(record)
    if summary:
        write_file(
            summary, summarize(record, failure=failure, verdicts=verdicts, page=_page(airflow, submission_id))
        )
    if verdicts:
        record = record.model_copy(update={"gates": verdicts})
    finish_with(
        record, failure=failure, as_json=as_json, log=f"{airflow.url}/dags/{ids.dag_id(submission_id)}"
    )
    for verdict in verdicts:
        word, style = ("passed", "green") if verdict.passed else ("FAILED", "red")
        progress.print(f"{word} --{verdict.gate}: {verdict.summary}", style=style, soft_wrap=True)
    exit_if_evaluation_failed(record)
    if not all(verdict.passed for verdict in verdicts):
        raise typer.Exit(GATE_FAILED)
