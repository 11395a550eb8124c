"""Prove with real chats that the new service is healthy."""

from typing import Any

from modelyard.installation import Installation
from modelyard.measure.stress import check, stress_rounds
from modelyard.pipeline.deploy import deploy_and_wait
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import LIVE


def stress_check(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """Return the round that passed."""
    stored = deploy_and_wait(installation, task)
    rounds = check.stress_check(
        installation.chats.open(task.submission_id, LIVE),
        installation.settings.serving_pool(stored.targets[0]).stress,
        lambda result: stress_rounds.add_round(installation.database, task, result.model_dump(mode="json")),
    )
    return rounds[-1].model_dump(mode="json")
