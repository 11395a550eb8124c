"""The task of `modelyard_judge`."""

import asyncio
from functools import partial

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from modelyard.orchestration.defaults import LONG
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.stage import fail_without_retry, run_of


@task(execution_timeout=LONG)
def judge() -> dict[str, int]:
    """Its XCom counts the battles that were decided, and those that failed."""
    from modelyard.ranking.arena import TooFewModels
    from modelyard.ranking.judge import judge_battles

    with fail_without_retry():
        installation, run_id = load_installation(), run_of(get_current_context()).run_id
        settings = installation.settings
        chats = partial(installation.chats.open_for_battle, minimum=settings.family_friendly.minimum)
        if not settings.judge.url:
            raise AirflowSkipException("There is no judge. Set judge.url and judge.model.")
        try:
            return asyncio.run(
                judge_battles(
                    installation.database,
                    chats,
                    settings.judge,
                    settings.ratings,
                    run_id,
                    settings.family_friendly.minimum,
                )
            )
        except TooFewModels as error:
            raise AirflowSkipException(str(error)) from None
