"""Hand a submission to a running Airflow, and follow it."""

import time
from collections.abc import Callable

from modelyard.errors import BadInput, ModelyardError
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.rest_client import Airflow
from modelyard.submissions import ids
from modelyard.submissions.blend import Blend
from modelyard.submissions.record import Record
from modelyard.submissions.schema import Submission

_POLL_SECONDS = 1
_ENDED = ("success", "failed")


def submit(airflow: Airflow, submission: Submission | Blend, key: str | None = None) -> tuple[str, str]:
    """Return the submission's id, once intake has assigned it, and the id of the run that took it in.

    A repeat with the same `key` runs intake again, since only intake can see whether the weights have changed.
    """
    run_id = ids.intake_run_id(key)
    # Only what the user set is sent, so the defaults are those of the Airflow that does the work.
    airflow.trigger(SUBMIT_DAG, run_id, submission.model_dump(mode="json", exclude_unset=True))
    while True:
        ended = airflow.run_state(SUBMIT_DAG, run_id) in (*_ENDED, None)
        if submission_id := airflow.xcom(SUBMIT_DAG, run_id, "intake"):
            return submission_id, run_id
        if rejection := airflow.xcom(SUBMIT_DAG, run_id, "intake", "rejection"):
            raise BadInput(rejection)
        if ended:
            raise ModelyardError(f"Intake failed. Its log is at {airflow.run_page(SUBMIT_DAG, run_id)}")
        time.sleep(_POLL_SECONDS)


def wait(
    airflow: Airflow, submission_id: str, intake_run_id: str, on_record: Callable[[Record], None]
) -> bool:
    """Wait until the submission's own run ends, and return whether it was green."""
    handed_over = False
    while True:
        # Read first: once intake's run has ended, a run that is not there will never be.
        handed_over = handed_over or airflow.run_state(SUBMIT_DAG, intake_run_id) in (*_ENDED, None)
        state = airflow.run_state(ids.dag_id(submission_id), ids.FIRST_RUN_ID)
        on_record(record := Record(**airflow.record(submission_id)))
        if state in _ENDED:
            return state == "success"
        if state is None and handed_over:  # It never started, or Airflow has deleted it since.
            return bool(record.stages) and not record.failures
        time.sleep(_POLL_SECONDS)
