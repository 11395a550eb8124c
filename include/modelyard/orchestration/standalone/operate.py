"""Run `modelyard_operate` now, in a throwaway Airflow, when there is no other to hand it to."""

from collections.abc import Callable
from typing import Any

from modelyard.installation import Installation
from modelyard.orchestration.standalone.run import run_dag, settle, why_it_ended
from modelyard.submissions import stages
from modelyard.submissions.record import Record
from modelyard.submissions.records import get_record
from modelyard.submissions.submissions import Run


def run_operation(
    installation: Installation,
    submission_id: str,
    operation: dict[str, Any] | None,
    on_record: Callable[[Record], None],
) -> bool:
    """Return whether the run was green. With no `operation`, it is that of the submission's own DAG.

    `on_record` sees only the stages that this run adds.
    """
    earlier = _runs(get_record(installation.database, submission_id))

    def report() -> None:
        record = get_record(installation.database, submission_id)
        record.stages = [each for each in record.stages if Run(each.dag_id, each.run_id) not in earlier]
        on_record(record)

    reason = "Cancelled."
    try:
        green = run_dag(installation.settings, submission_id, report, operation)
        reason = why_it_ended(installation.settings, submission_id)
    finally:
        for run in _runs(get_record(installation.database, submission_id)) - earlier:
            stages.close_run(installation.database, submission_id, run, reason)
        settle(installation, submission_id, reason)
    return green


def _runs(record: Record) -> set[Run]:
    return {Run(stage.dag_id, stage.run_id) for stage in record.stages}
