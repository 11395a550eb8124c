"""The tasks of `modelyard_reprofile`."""

import logging
from typing import Any

from airflow.sdk import TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from modelyard.notifications.events import record_event
from modelyard.orchestration.defaults import LONG, RESULTS, param, unfinished_tasks
from modelyard.orchestration.graph import job_operators
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.operators import FamilyFriendlyOperator
from modelyard.orchestration.stage import StageOperator, fail_without_retry, run_of
from modelyard.settings.schema import Settings
from modelyard.submissions.shapes import Shape

log = logging.getLogger(__name__)


def _chosen(name: str) -> list[str]:
    return list(param(name) or ())


@task
def due(target: str) -> list[str]:
    from modelyard.measure import due as measure

    with fail_without_retry():
        installation = load_installation()
        return measure.due(
            installation.database, installation.settings, target, _chosen("submissions"), _chosen("targets")
        )


@task
def unscored() -> list[str]:
    from modelyard.measure import due as measure

    with fail_without_retry():
        installation = load_installation()
        return measure.unscored(installation.database, installation.settings, _chosen("submissions"))


def _for_each(submission_ids: Any, operator: type[StageOperator], **options: Any) -> Any:
    each = operator.partial(
        execution_timeout=LONG, map_index_template="{{ task.submission_id }}", skip_if_stopped=True, **options
    )
    return each.expand(submission_id=submission_ids)


def profile_each(settings: Settings, target: str) -> Any:
    """One task starts, measures and deletes a profiler, so the pool's slots bound the GPUs in use."""
    submission_ids = due.override(task_id=f"due_{target}")(target)
    operator = job_operators(Shape.of(settings, "", [target])).profile
    return _for_each(
        submission_ids,
        operator,
        task_id=f"profile_{target}",
        target=target,
        pool=settings.airflow_pool(target),
    )


def score_each(settings: Settings) -> Any:
    options = {"pool": settings.load_pool, "max_active_tis_per_dag": 4}
    return _for_each(unscored(), FamilyFriendlyOperator, task_id="family_friendly", **options)


@task(trigger_rule=TriggerRule.ALL_DONE, outlets=[RESULTS])
def report() -> list[str]:
    """Records this run's regressions for the notifiers, and turns the run red if a measurement failed."""
    from modelyard.measure.profiling.profiles import regressions

    installation, context = load_installation(), get_current_context()
    if found := regressions(installation.database, run_of(context)):
        message = "\n".join(["Modelyard found slower models:", *found])
        log.warning("%s", message)
        with installation.database.write(lock="events") as connection:
            record_event(connection, "regression", None, message)
    if failed := unfinished_tasks(acceptable=("success", "skipped", "removed")):
        raise AirflowFailException(f"These tasks did not succeed: {', '.join(failed)}.")
    return found
