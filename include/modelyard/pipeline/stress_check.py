"""Prove with real chats that the new service is healthy."""

from typing import Any

from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.measure.stress import check, stress_rounds
from modelyard.measure.stress.rounds import StressRound
from modelyard.pipeline.deploy import deploy_and_wait
from modelyard.submissions import submissions
from modelyard.submissions.ownership import require_not_called_off
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import LIVE


def stress_check(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """Return the round that passed. Each member of a blend has to pass, and the slowest one's is returned."""
    members = deploy_and_wait(installation, task).members
    passed = [_check(installation, task, member) for member in members]
    return max(passed, key=lambda result: result.mean).model_dump(mode="json")


def _check(installation: Installation, task: TaskRun, member: str) -> StressRound:
    database, is_own = installation.database, member == task.submission_id
    pool = installation.settings.serving_pool(submissions.load(database, member).targets[0])

    def store(result: StressRound) -> None:
        require_not_called_off(database, task)
        stress_rounds.add_round(
            database, task, result.model_dump(mode="json") | ({} if is_own else {"member_id": member})
        )

    try:
        return check.stress_check(installation.chats.open_model(member, LIVE), pool.stress, store)[-1]
    except ModelyardError as error:
        if is_own:
            raise
        raise type(error)(f"{member}: {error}") from None
