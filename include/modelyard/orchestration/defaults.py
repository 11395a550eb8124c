"""The defaults of our tasks, and what a task asks Airflow about its own run."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset, get_current_context

from modelyard.errors import BadInput
from modelyard.orchestration.notify import notify_after_task
from modelyard.settings.schema import Settings
from modelyard.typed import suggest

RESULTS = Asset("modelyard_results")
"""Updated whenever a run has added to the records, for a team's own DAGs to be scheduled on."""

# Task timeouts rather than one for the run, after which Airflow would run no teardown.
BRIEF = timedelta(minutes=15)
LONG = timedelta(hours=12)


def default_args(settings: Settings) -> dict[str, Any]:
    return {
        "owner": "modelyard",
        "retries": 3,
        "retry_delay": timedelta(seconds=settings.retry_delay_seconds),
        "retry_exponential_backoff": 3,
        "max_retry_delay": timedelta(minutes=10),
        "execution_timeout": BRIEF,
        "on_success_callback": notify_after_task,
        "on_failure_callback": notify_after_task,
    }


def param(name: str) -> Any:
    """Airflow takes any key in a trigger's config, so a misspelt `dry_run` would make a real run."""
    context = get_current_context()
    known = list(context["dag"].params)
    for key in context["dag_run"].conf or {}:
        if key not in known:
            raise BadInput(f"Unknown key {key[:80]!r} in the run's config. {suggest(key, known)}")
    return context["params"][name]


def unfinished_tasks(acceptable: Collection[str]) -> list[str]:
    """The other tasks of the current run that did not do their work."""
    ti = get_current_context()["ti"]
    states = ti.get_task_states(ti.dag_id, run_ids=[ti.run_id])[ti.run_id]
    return sorted(name for name, state in states.items() if name != ti.task_id and state not in acceptable)
