"""Evaluate a serving model on a team's own cases: as a stage, or on request."""

import asyncio
import logging
from typing import Any

from modelyard.chat.members import Responder
from modelyard.chat.opening import NotServing
from modelyard.errors import BadInput, Missing, ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import direct_use, names
from modelyard.lifecycle.requests import is_name
from modelyard.lifecycle.restore import require_serving
from modelyard.measure.evaluation import evaluations
from modelyard.measure.evaluation.cases import CaseSet
from modelyard.measure.evaluation.files import load_cases
from modelyard.measure.evaluation.results import Evaluation, Outcome
from modelyard.measure.evaluation.running import run_cases
from modelyard.measure.evaluation.tally import tally, with_gates
from modelyard.submissions import ids, submissions
from modelyard.submissions.ownership import require_not_called_off
from modelyard.submissions.stages import TaskRun

log = logging.getLogger(__name__)

_MAX_ERROR_SHARE = 0.1
_XCOM = {
    "id",
    "set_version",
    "pass_rate",
    "interval",
    "errors",
    "baseline_id",
    "baseline_pass_rate",
    "comparison",
}


def evaluation(installation: Installation, task: TaskRun) -> dict[str, Any] | None:
    """A model that fails keeps serving by its id, so that people can look into it. `promote` refuses it."""
    settings, services, submission_id = installation.settings, installation.services, task.submission_id
    if not settings.evaluation.cases:
        log.info("evaluation.cases is no longer set.")
        return None
    cases, baseline_id = load_cases(settings.evaluation.cases), configured_baseline(installation)
    require_serving(services, submission_id)
    with direct_use.own_requests(services, settings, submission_id):
        result = evaluate(installation, submission_id, cases, baseline_id, settings.evaluation.minimum)
    require_not_called_off(installation.database, task)  # A stop may have cut off its last cases.
    # Nobody reads a stage's warnings, so it does not pass a model on a part of the cases.
    if (undecided := len(result.cases) - result.decided) > _MAX_ERROR_SHARE * len(result.cases):
        outcomes = (each for case in result.cases for each in (case, case.baseline) if each)
        cause = next(each.reason for each in outcomes if each.verdict == "error")
        raise ModelyardError(f"{undecided} of {len(result.cases)} cases could not be decided. {cause}")
    result.from_settings = True
    result = evaluations.add(installation.database, result)
    log.info("%s", result.describe())
    return result.model_dump(mode="json", include=_XCOM) | {"passed": not result.failure}


def configured_baseline(installation: Installation) -> str | None:
    """None for a name that nothing has been promoted to yet, as when a team's first model comes."""
    if not (baseline := installation.settings.evaluation.baseline):
        return None
    try:
        return find_baseline(installation, baseline)
    except Missing:
        if not is_name(baseline) or ids.looks_like_id(baseline):
            raise
        log.warning("No model is promoted as %s yet, so there is no baseline.", baseline)
        return None


def find_baseline(installation: Installation, name_or_id: str) -> str:
    database = installation.database
    try:
        return submissions.load(database, names.resolve(database, name_or_id, None)).submission_id
    except Missing:
        raise Missing(
            f"The baseline {name_or_id[:80]!r} is neither a submission nor a promoted name."
        ) from None


def evaluate(
    installation: Installation,
    submission_id: str,
    cases: CaseSet,
    baseline_id: str | None,
    minimum: float | None,
) -> Evaluation:
    """The caller stores the result. All that can be refused is refused before the first request."""
    if cases.with_rubric and not installation.settings.judge.url:
        raise BadInput(
            f"{cases.name}, line {cases.with_rubric[0].line}: a rubric needs a judge. Set judge.url and judge.model."
        )
    chat = installation.chats.open(submission_id)
    baseline = _baseline(installation, baseline_id, cases) if baseline_id else None
    return with_gates(_run(installation, submission_id, chat, cases, {}), baseline, minimum)


def _baseline(installation: Installation, baseline_id: str, cases: CaseSet) -> Evaluation:
    """It is asked only the cases for which it has no stored verdict. With those, it need not be serving."""
    stored = evaluations.newest(
        installation.database, baseline_id, cases.version, _judge(installation, cases)
    )
    if stored and not stored.errors:
        return stored
    try:
        chat = installation.chats.open(baseline_id)
    except NotServing as error:
        if stored:
            return stored
        raise NotServing(f"The baseline has no stored replies to these cases. {error}") from None
    known = {case.key: case for case in stored.cases if case.verdict != "error"} if stored else {}
    return evaluations.add(installation.database, _run(installation, baseline_id, chat, cases, dict(known)))


def _run(
    installation: Installation, submission_id: str, chat: Responder, cases: CaseSet, known: dict[str, Outcome]
) -> Evaluation:
    settings, judge = installation.settings, _judge(installation, cases)
    waiting = [each for each in cases.cases if each.key not in known]
    endpoint = settings.judge.endpoint() if judge else None
    outcomes = asyncio.run(run_cases(chat, waiting, endpoint, settings.evaluation.concurrency))
    return tally(submission_id, cases, known | outcomes, judge)


def _judge(installation: Installation, cases: CaseSet) -> str | None:
    return installation.settings.judge.model if cases.with_rubric else None
