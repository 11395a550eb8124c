"""Score how often a deployed model's replies are family friendly."""

import contextlib
from collections.abc import Iterator
from typing import Any

from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import direct_use, minimum
from modelyard.lifecycle.requests import OPERATE_DAG
from modelyard.lifecycle.restore import require_serving
from modelyard.lifecycle.stopping import deactivate_unsafe
from modelyard.measure.safety.conversations import load_conversations
from modelyard.measure.safety.judges import build_judge
from modelyard.measure.safety.minimum import why_below_minimum
from modelyard.measure.safety.scores import Scoring
from modelyard.measure.safety.scoring import basis_of, score
from modelyard.measure.safety.settings import Plan
from modelyard.measure.safety.tally import Verdict
from modelyard.services.specs import scorer_spec
from modelyard.services.uses import Purpose
from modelyard.submissions.intake.scorers import CLASSIFIER_FIELD, inspect_scorer
from modelyard.submissions.ownership import require_not_called_off, why_called_off
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING


def family_friendly(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """Every verdict is stored as it comes, so another try or a later run goes on from there."""
    plan = installation.settings.safety_plan
    conversations = load_conversations(plan.conversations)
    scoring = Scoring.open(
        installation.database, task.submission_id, basis_of(plan, conversations), plan.classifier
    )

    def add(verdict: Verdict) -> None:
        require_not_called_off(installation.database, task)
        scoring.add(verdict)

    try:
        require_serving(installation.services, task.submission_id)
        chat = installation.chats.open(task.submission_id)
        with (
            _classifier(installation, task, plan) as (endpoint, revision),
            direct_use.own_requests(installation.services, installation.settings, task.submission_id),
        ):
            judge = build_judge(plan, endpoint, revision, installation.connections.hub_token)
            result = score(chat, judge, conversations, plan, done=scoring.verdicts(), on_verdict=add)
    except ModelyardError as error:
        if not why_called_off(installation.database, task):  # A redeploy may be scoring it by now.
            scoring.fail(str(error))
        raise
    scoring.complete(result)
    if reason := why_below_minimum(result, plan.minimum):
        if deactivate_unsafe(installation, task.submission_id, reason) in SERVING:
            minimum.notify(installation.database, task.submission_id, plan.minimum)
        elif task.run.dag_id == OPERATE_DAG:  # A redeploy is asked to serve the model, and has not.
            raise NonRetryableError(reason)
    return {
        "family_friendly_score": result.score,
        "family_friendly_standard_error": result.standard_error,
        "samples": result.samples,
    }


@contextlib.contextmanager
def _classifier(
    installation: Installation, task: TaskRun, plan: Plan
) -> Iterator[tuple[Endpoint, str | None]]:
    """Where it answers, and the commit that is served if we chose it."""
    if endpoint := plan.own_endpoint():
        yield endpoint, None
        return
    settings, services = installation.settings, installation.services
    scorer = inspect_scorer(
        settings,
        installation.connections,
        plan.classifier,
        plan.task,
        plan.target,
        field=CLASSIFIER_FIELD,
    )
    spec = scorer_spec(settings, installation.id, scorer, plan.task, plan.target)
    try:
        services.use(task, Purpose.SAFETY, spec)
        (status,) = services.require_ready([spec.name])
        yield status.require_endpoint(), scorer.revision
    finally:
        services.release(task.submission_id, Purpose.SAFETY, spec.name, task.run)
