"""The task of `modelyard_reaper`."""

from airflow.sdk import get_current_context, task

from modelyard.lifecycle.runs import RunState
from modelyard.orchestration.hooks import load_installation
from modelyard.submissions.submissions import Run


def _run_state(run: Run) -> RunState:
    # Counted rather than fetched, so that an unknown run cannot be mistaken for a failing API.
    ti, this = get_current_context()["ti"], [run.run_id]
    if not ti.get_dr_count(run.dag_id, run_ids=this, states=["queued", "running"]):
        return "ended" if ti.get_dr_count(run.dag_id, run_ids=this) else None
    at_work = ti.get_ti_count(run.dag_id, run_ids=this, states=["queued", "running", "deferred"])
    return "paused" if not at_work and ti.get_dag(run.dag_id).is_paused else "running"


@task
def reap() -> dict[str, list[str]]:
    """Its XCom lists what it did."""
    from modelyard.lifecycle.reaper import reap

    return reap(load_installation(), _run_state)
