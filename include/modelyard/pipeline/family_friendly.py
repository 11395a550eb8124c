"""Score how often a deployed model's replies are family friendly."""

import contextlib
from collections.abc import Iterator
from typing import Any

from modelyard.chat.opening import open_chat
from modelyard.endpoint import Endpoint
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import restore
from modelyard.lifecycle.stopping import deactivate
from modelyard.measure.safety.conversations import load_conversations
from modelyard.measure.safety.judges import build_judge
from modelyard.measure.safety.minimum import why_below_minimum
from modelyard.measure.safety.scores import Scoring
from modelyard.measure.safety.scoring import basis_of, score
from modelyard.measure.safety.settings import Plan
from modelyard.pipeline import services
from modelyard.pipeline.scorers import claim_scorer, release_scorers
from modelyard.submissions import submissions
from modelyard.submissions.intake.scorers import inspect_scorer
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING


def family_friendly(installation: Installation, job: TaskRun) -> dict[str, Any]:
    """Every verdict is stored as it comes, so another try or a later run goes on from there."""
    plan = installation.settings.family_friendly.for_platform(installation.settings.platform)
    conversations = load_conversations(plan.conversations)
    scoring = Scoring.open(
        installation.database, job.submission_id, basis_of(plan, conversations), plan.classifier
    )
    try:
        _await_model(installation, job)
        chat = open_chat(installation, job.submission_id)
        with _classifier(installation, job, plan) as (endpoint, revision):
            judge = build_judge(plan, endpoint, revision, installation.connections.hub_token)
            result = score(chat, judge, conversations, plan, done=scoring.verdicts(), on_verdict=scoring.add)
    except ModelyardError as error:
        scoring.fail(str(error))
        raise
    scoring.complete(result)
    if reason := why_below_minimum(result, plan.minimum):
        deactivate(installation, job.submission_id, reason)
    return {
        "family_friendly_score": result.score,
        "family_friendly_standard_error": result.standard_error,
        "samples": result.samples,
    }


def _await_model(installation: Installation, job: TaskRun) -> None:
    if (stored := submissions.load(installation.database, job.submission_id)).status in SERVING:
        restore.restart_lost(installation, stored)
        timeout = installation.settings.ready_timeout_seconds
        restore.wait(installation, stored, timeout).require_ready(timeout)


@contextlib.contextmanager
def _classifier(
    installation: Installation, job: TaskRun, plan: Plan
) -> Iterator[tuple[Endpoint, str | None]]:
    """Where it answers, and the commit that is served if we chose it."""
    if endpoint := plan.own_endpoint():
        yield endpoint, None
        return
    scorer = inspect_scorer(
        installation, plan.classifier, plan.task, plan.target, field="family_friendly.classifier"
    )
    try:
        spec = claim_scorer(installation, job, "safety", scorer, plan.task, plan.target)
        (status,) = services.start_and_wait(installation, [spec])
        yield services.endpoint_of(status), scorer.revision
    finally:
        release_scorers(installation, job.submission_id, "safety")
